#include "coordinator/engine/trunk.h"

#include "kernels/pack.h"
#include "shm/claim.h"
#include "shm/memory.h"

#include <limits.h>
#include <stdlib.h>

enum { PASS_INPUTS = 132, FEW_INPUTS = 4, READ_BYTES = 256 << 10 };

typedef struct {
    int first_row, rows;
    size_t offset;
} row_range;

typedef struct {
    moe_work_cursor cursor;
    moe_mapping memory;
    row_range *ranges;    /* [matrix] */
    moe_work_item *items; /* [product][pass] of the dispatch under way; a unit is unit_rows() rows */
} domain_part;

struct moe_trunk {
    domain_part parts[MOE_MAX_DOMAINS];
    const moe_model *model;
    const moe_kernels *kernels;
    const moe_seating *seating;
    moe_team *team;
};

static int passes_for(int n_inputs)
{
    return (n_inputs + PASS_INPUTS - 1) / PASS_INPUTS;
}

static moe_status open_part(moe_trunk *t, int d, int max_inputs, moe_error *err)
{
    const moe_seating *s = t->seating;
    domain_part *part = &t->parts[d];
    part->ranges = calloc(t->model->n_matrices, sizeof *part->ranges);
    part->items = calloc((size_t)MOE_MAX_FUSED * passes_for(max_inputs), sizeof *part->items);
    if (!part->ranges || !part->items)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    double from = (double)s->domains[d].first_seat / s->n_seats;
    double to = (double)(s->domains[d].first_seat + s->domains[d].n_seats) / s->n_seats;
    size_t bytes = 0;
    for (const moe_matrix *m = t->model->matrices; m < t->model->matrices + t->model->n_matrices; m++) {
        int first = moe_row_cut(m->rows, from, s->n_domains), rows = moe_row_cut(m->rows, to, s->n_domains) - first;
        part->ranges[m->index] = (row_range){first, rows, bytes};
        bytes += moe_round_up(moe_packed_bytes(m->type, rows, m->cols), 64);
    }
    return moe_map(-1, 0, bytes, &part->memory, err);
}

moe_status moe_trunk_open(const moe_model *model, const moe_kernels *kernels, const moe_seating *seating,
                          moe_team *team, int max_inputs, moe_trunk **out, int *bind_errno, moe_error *err)
{
    *out = NULL;
    *bind_errno = 0;
    moe_trunk *t = aligned_alloc(_Alignof(moe_trunk), sizeof *t);
    if (!t)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *t = (moe_trunk){.model = model, .kernels = kernels, .seating = seating, .team = team};
    for (int d = 0; d < seating->n_domains; d++) {
        moe_status st = open_part(t, d, max_inputs, err);
        if (st != MOE_OK) {
            moe_trunk_close(t);
            return st;
        }
        int cause = moe_bind(&t->parts[d].memory, seating->domains[d].node);
        *bind_errno = cause ? cause : *bind_errno;
    }
    *out = t;
    return MOE_OK;
}

void moe_trunk_close(moe_trunk *t)
{
    for (int d = 0; t && d < t->seating->n_domains; d++) {
        moe_unmap(&t->parts[d].memory);
        free(t->parts[d].ranges);
        free(t->parts[d].items);
    }
    free(t);
}

/* `row` counts from the start of the part's range. */
static uint8_t *weights_at(const domain_part *part, const moe_matrix *m, int row)
{
    return part->memory.data + part->ranges[m->index].offset + moe_packed_bytes(m->type, row, m->cols);
}

static int min(int a, int b)
{
    return a < b ? a : b;
}

typedef struct {
    moe_trunk *trunk;
    const moe_matrix *matrix;
    _Atomic moe_status status;
    moe_error *err; /* the first thread to fail writes it */
} loading;

/* Each thread packs its own slice of its domain's rows, so first touch places them even where binding is forbidden. */
static void load_slice(void *context, int seat)
{
    loading *l = context;
    const moe_matrix *m = l->matrix;
    int d = l->trunk->seating->seats[seat].domain;
    const moe_domain *domain = &l->trunk->seating->domains[d];
    const domain_part *part = &l->trunk->parts[d];
    row_range range = part->ranges[m->index];
    double rank = seat - domain->first_seat;
    int end = moe_row_cut(range.rows, (rank + 1) / domain->n_seats, domain->n_seats);
    int step = MOE_GROUP_ROWS * (int)(1 + READ_BYTES / moe_packed_bytes(m->type, 1, m->cols));

    moe_error err;
    void *buffer = malloc(moe_packed_bytes(m->type, step, m->cols));
    moe_status st = buffer ? MOE_OK : moe_fail(&err, MOE_ENOMEM, "out of memory"), none = MOE_OK;
    for (int row = moe_row_cut(range.rows, rank / domain->n_seats, domain->n_seats); row < end && !st; row += step) {
        st = moe_model_read_rows(l->trunk->model, m->tensor, range.first_row + row, min(step, end - row), buffer, &err);
        if (st == MOE_OK)
            moe_pack(m->type, buffer, min(step, end - row), m->cols, weights_at(part, m, row));
    }
    free(buffer);
    if (st != MOE_OK && atomic_compare_exchange_strong(&l->status, &none, st))
        *l->err = err;
}

moe_status moe_trunk_load(moe_trunk *t, const moe_matrix *m, moe_error *err)
{
    loading l = {t, m, MOE_OK, err};
    moe_team_run(t->team, load_slice, &l);
    return l.status;
}

/* Few inputs stream group by group, so their work splits finer. */
static int unit_rows(const moe_product *p)
{
    bool streams = p->n_inputs <= FEW_INPUTS && moe_input_kind_of(p->matrix->type) != MOE_INPUT_F32;
    return streams ? MOE_GROUP_ROWS : MOE_STRIP_ROWS;
}

typedef struct {
    moe_trunk *trunk;
    const moe_product *products;
    int passes, n_items;
} dispatch;

static void multiply_claims(void *context, int seat)
{
    const dispatch *job = context;
    const moe_trunk *t = job->trunk;
    int d = t->seating->seats[seat].domain;
    domain_part *part = &job->trunk->parts[d];
    moe_claim c;
    while (moe_work_claim(part->items, job->n_items, &part->cursor, t->seating->domains[d].n_seats, INT_MAX, &c)) {
        const moe_product *p = &job->products[c.item / job->passes];
        const moe_matrix *m = p->matrix;
        row_range range = part->ranges[m->index];
        int input = c.item % job->passes * PASS_INPUTS, row = c.first * unit_rows(p);
        moe_matmul matmul = {
            .weights = weights_at(part, m, row),
            .rows = min(c.count * unit_rows(p), range.rows - row),
            .cols = m->cols,
            .inputs = p->inputs + input,
            .n_inputs = min(PASS_INPUTS, p->n_inputs - input),
            .out = p->out + input * p->out_stride + range.first_row + row,
            .out_stride = p->out_stride,
        };
        t->kernels->matmul[m->type](&matmul);
        for (int i = 0; m->bias && i < matmul.n_inputs; i++)
            t->kernels->vector.add_scaled(matmul.out + i * p->out_stride, 1, m->bias + range.first_row + row,
                                          matmul.rows);
    }
}

void moe_trunk_multiply(moe_trunk *t, const moe_product *products, int n_products)
{
    dispatch job = {t, products, 0, 0};
    for (int i = 0; i < n_products; i++)
        job.passes = passes_for(products[i].n_inputs) > job.passes ? passes_for(products[i].n_inputs) : job.passes;
    job.n_items = n_products * job.passes;
    for (domain_part *part = t->parts; part < t->parts + t->seating->n_domains; part++) {
        for (int i = 0; i < job.n_items; i++) {
            const moe_product *p = &products[i / job.passes];
            int inputs = min(PASS_INPUTS, p->n_inputs - i % job.passes * PASS_INPUTS), unit = unit_rows(p);
            int units = (part->ranges[p->matrix->index].rows + unit - 1) / unit;
            part->items[i] = inputs > 0 ? (moe_work_item){.units = units, .unit_cost = (int64_t)inputs * unit}
                                        : (moe_work_item){.unit_cost = 1};
        }
        moe_work_prepare(part->items, job.n_items);
        atomic_store(&part->cursor.next, 0);
    }
    moe_team_run(t->team, multiply_claims, &job);
}
