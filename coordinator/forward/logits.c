/* Logits for the rows of the last pass. */
#include "coordinator/forward/state.h"

typedef struct {
    const moe_runtime *engine;
    moe_buffer logits;
    atomic_bool overflow;
} finishing;

/* Blocks of a fixed length let the compiler use vectors. */
static void divide(float *logits, size_t n, float divisor)
{
    enum { BLOCK = 16 };
    size_t i = 0;
    for (; i + BLOCK <= n; i += BLOCK)
        for (size_t j = 0; j < BLOCK; j++)
            logits[i + j] /= divisor;
    for (; i < n; i++)
        logits[i] /= divisor;
}

static void finish_row(void *context, int row, int core)
{
    (void)core;
    finishing *f = context;
    const moe_model *m = f->engine->model;
    float *logits = moe_row_of(f->logits, row);
    if (m->config.logit_divisor != 1)
        divide(logits, m->vocab, (float)m->config.logit_divisor);
    if (!moe_all_finite(logits, m->vocab))
        f->overflow = true;
    if (m->config.logit_cap > 0)
        f->engine->kernels.vector.soft_cap(logits, m->vocab, (float)m->config.logit_cap);
}

moe_status moe_runtime_logits(moe_runtime *e, int first, int count, float *out, moe_error *err)
{
    const moe_model *m = e->model;
    if (first < 0 || count < 1 || count > e->n_live - first)
        return moe_fail(err, MOE_EINPUT, "the last pass has logits for %d rows, not for %d from row %d", e->n_live,
                        count, first);
    for (int row = first; row < first + count; row++)
        MOE_TRY(moe_check_row(e, row, err));
    pthread_mutex_lock(&e->budget.lock);
    uint64_t start = e->lap_ns = moe_now_ns();
    finishing f = {e, {out, m->vocab}, false};
    moe_product product = moe_product_of(m->output, &e->inputs, count, f.logits);
    product.inputs += first;
    moe_project(e, &product, 1, MOE_PHASE_LOGITS);
    moe_team_for(e->team, count, 1, finish_row, &f);
    moe_lap(e, MOE_PHASE_LOGITS);
    e->profile->total_ns += e->lap_ns - start;
    pthread_mutex_unlock(&e->budget.lock);
    if (f.overflow)
        return moe_fail(err, MOE_EINPUT, "%s: the output layer" MOE_NOT_FINITE, m->config.gguf->path);
    return MOE_OK;
}
