/* Tells the workers which experts the next layer is likely to need, so that the disk works while the trunk does. */
#include "coordinator/forward/state.h"

#include <string.h>

enum {
    /* With this many choices for each expert, a batch leaves out too few to be worth predicting. */
    SWEEP_CHOICES = 3,
    /* Predictions are judged, and rested, for this many steps at a time. */
    TRIAL_STEPS = 64,
    MAX_REST_STEPS = 64 * TRIAL_STEPS,
};

/* A prediction costs a router's product, and a wrong one disk time and a slot. It pays if most of what it reads is
 * used. */
static bool is_worth_predicting(moe_runtime *e)
{
    moe_forecast *f = &e->forecast;
    if (e->settings.prefetch == MOE_PREFETCH_ON)
        return true;
    if (f->rest_left) {
        f->rest_left--;
        return false;
    }
    if (++f->trial_steps < TRIAL_STEPS)
        return true;
    uint64_t guessed = moe_pool_disk_total(e->pool, MOE_DISK_PREFETCHED),
             right = moe_pool_disk_total(e->pool, MOE_DISK_USEFUL);
    bool paid = 2 * (right - f->right) > guessed - f->guessed;
    int rest = paid ? 0 : f->rest ? 2 * f->rest : 2 * TRIAL_STEPS;
    rest = rest < MAX_REST_STEPS ? rest : MAX_REST_STEPS;
    *f = (moe_forecast){.rest = rest, .rest_left = rest, .guessed = guessed, .right = right};
    return paid;
}

static void prepare_row(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    const moe_layer *l = moe_current_layer(e) + 1;
    moe_normalise(e, moe_row_of(e->x, e->live[row]), l->router_norm ? l->router_norm : l->ffn_norm, NULL,
                  moe_kind_bit(MOE_F32) | moe_kind_for(l->router), &e->inputs, row);
}

static void choose(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    int at = row * e->model->config.top_k;
    moe_choose_experts(e, e->layer + 1, moe_row_of(e->scores, row), e->guesses + at, e->guess_weights + at);
}

static bool reaches_next_layer(const moe_runtime *e, int row)
{
    return e->layer + 2 < e->model->config.layers || e->rows[row].wants_logits;
}

/* The residual stream changes little in a layer, so the next router is asked now. Every row's first choice comes first.
 */
static int predict(moe_runtime *e)
{
    const moe_config *c = &e->model->config;
    moe_for_live_rows(e, prepare_row);
    moe_product product = moe_product_of(moe_current_layer(e)[1].router, &e->inputs, e->n_live, e->scores);
    moe_project(e, &product, 1, MOE_PHASE_ROUTER);
    moe_for_live_rows(e, choose);
    bool listed[MOE_MAX_EXPERTS];
    memset(listed, 0, c->experts);
    int n = 0;
    for (int rank = 0; rank < c->top_k; rank++) {
        for (int row = 0; row < e->n_live; row++) {
            int expert = e->guesses[row * c->top_k + rank];
            if (reaches_next_layer(e, row) && !listed[expert]) {
                listed[expert] = true;
                e->prefetches[n++] = expert;
            }
        }
    }
    moe_lap(e, MOE_PHASE_ROUTER);
    return n;
}

int moe_list_prefetches(moe_runtime *e)
{
    const moe_config *c = &e->model->config;
    if (e->settings.prefetch == MOE_PREFETCH_OFF || !moe_pool_streams(e->pool) || e->layer + 1 == c->layers)
        return 0;
    int rows = 0;
    for (int row = 0; row < e->n_live; row++)
        rows += reaches_next_layer(e, row);
    if (rows * c->top_k < SWEEP_CHOICES * c->experts)
        return 2 * rows >= e->n_live && is_worth_predicting(e) ? predict(e) : 0;
    for (int expert = 0; expert < c->experts; expert++)
        e->prefetches[expert] = expert;
    return c->experts;
}
