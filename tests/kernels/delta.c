#include "tests/kernels/harness.h"

#include <math.h>
#include <string.h>

enum { HEAD = 64, TOKENS = 11, TAPS = 4, COLUMNS = MOE_DELTA_COLUMNS };

typedef struct {
    float queries[TOKENS][HEAD], keys[TOKENS][HEAD], strengths[TOKENS], decays[TOKENS], taps[TAPS][COLUMNS];
    float values[TOKENS][COLUMNS], state[HEAD][COLUMNS], history[TAPS - 1][COLUMNS];
} problem;

/* Convolves the values, and then recurs over `batch` tokens at a time. */
static problem solve(moe_isa isa, problem p, int batch)
{
    moe_kernels k;
    moe_kernels_init(&k, isa);
    for (int t = 0; t < TOKENS; t++)
        k.delta.convolve(p.values[t], COLUMNS, p.taps[0], TAPS, p.history[0]);
    for (int t = 0; t < TOKENS; t += batch)
        k.delta.recur(&(moe_recur){p.state[0], HEAD, batch < TOKENS - t ? batch : TOKENS - t, p.queries[t], p.keys[t],
                                   HEAD, HEAD, p.values[t], COLUMNS, p.strengths + t, p.decays + t, 1});
    return p;
}

static double column_error(const problem *p, const problem *got, int column)
{
    double state[HEAD], worst = 0;
    for (int i = 0; i < HEAD; i++)
        state[i] = p->state[i][column];
    for (int t = 0; t < TOKENS; t++) {
        double value = 0, recalled = 0, out = 0;
        for (int tap = 0, at = t - (TAPS - 1); tap < TAPS; tap++, at++)
            value += (double)p->taps[tap][column] * (at < 0 ? p->history[at + TAPS - 1] : p->values[at])[column];
        value /= 1 + exp(-value);
        for (int i = 0; i < HEAD; i++)
            recalled += (state[i] *= p->decays[t]) * p->keys[t][i];
        for (int i = 0; i < HEAD; i++)
            out += (state[i] += p->keys[t][i] * (value - recalled) * p->strengths[t]) * p->queries[t][i];
        worst = isnan(got->values[t][column]) ? INFINITY : fmax(worst, fabs(out - got->values[t][column]));
    }
    return worst;
}

void check_delta(moe_isa isa)
{
    problem p;
    random_floats((float *)&p, sizeof p / sizeof(float), 1);
    random_floats((float *)p.keys, TOKENS * HEAD, 0.2F);
    problem want = solve(MOE_ISA_SCALAR, p, TOKENS);
    for (int batch = 1; batch <= TOKENS; batch += 5) {
        problem got = solve(isa, p, batch);
        expect(same_floats((float *)&want, (float *)&got, sizeof got / sizeof(float)), "%s: DeltaNet in batches of %d",
               moe_isa_names[isa], batch);
    }
    double error = 0;
    for (int column = 0; column < COLUMNS; column++)
        error = fmax(error, column_error(&p, &want, column));
    expect(error < 1e-5, "DeltaNet is off by %g", error);
}
