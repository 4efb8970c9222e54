#include "coordinator/experts/plan.h"

#include "base/memory.h"

typedef struct {
    int first, count;
} seat_range;

/* As long as there are workers enough, none straddles two nodes. With fewer seats than workers, they share. */
static seat_range seats_of(const moe_seating *seating, int workers, int w)
{
    seat_range all = {0, seating->n_seats};
    if (workers >= seating->n_domains) {
        int domains = seating->n_domains, d = w * domains / workers;
        int first_worker = (d * workers + domains - 1) / domains;
        all = (seat_range){seating->domains[d].first_seat, seating->domains[d].n_seats};
        workers = ((d + 1) * workers + domains - 1) / domains - first_worker;
        w -= first_worker;
    }
    int first = w * all.count / workers;
    return (seat_range){all.first + first, workers > all.count ? 1 : (w + 1) * all.count / workers - first};
}

void moe_plan_workers(const moe_seating *seating, moe_exchange *x)
{
    int last[MOE_MAX_SEATS] = {0}, sharers[MOE_MAX_SEATS] = {0}, next = seating->n_seats;
    for (int seat = 0; seat < seating->n_seats; seat++) {
        x->holders[seat] = (moe_holder){
            .seat = seat, .cpu = seating->seats[seat].cpu, .before = MOE_NO_HOLDER, .after = MOE_NO_HOLDER};
        last[seat] = seat;
    }
    for (int w = 0; w < x->n_workers; w++) {
        seat_range seats = seats_of(seating, x->n_workers, w);
        int domain = seating->seats[seats.first].domain;
        bool on_one_node = seating->seats[seats.first + seats.count - 1].domain == domain;
        x->workers[w].node = on_one_node ? seating->domains[domain].node : MOE_ANY_NODE;
        x->workers[w].domain = domain;
        x->workers[w].first_holder = next;
        x->workers[w].n_holders = seats.count;
        for (int seat = seats.first; seat < seats.first + seats.count; seat++, next++) {
            x->holders[next] = (moe_holder){
                .seat = seat, .cpu = seating->seats[seat].cpu, .before = last[seat], .after = MOE_NO_HOLDER};
            x->holders[last[seat]].after = next;
            last[seat] = next;
            sharers[seat]++;
        }
    }
    x->n_seats = seating->n_seats;
    x->n_holders = next;

    double share = 0;
    for (int w = 0; w < x->n_workers; w++) {
        seat_range seats = seats_of(seating, x->n_workers, w);
        x->workers[w].portion.from = share;
        for (int seat = seats.first; seat < seats.first + seats.count; seat++)
            share += seating->seats[seat].share / sharers[seat];
        x->workers[w].portion.to = share;
    }
}
