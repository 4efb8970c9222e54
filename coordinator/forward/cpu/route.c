/* Chooses each token's experts. */
#include "coordinator/forward/state.h"

#include <assert.h>
#include <math.h>

/* The best `size` of what was offered. An entry passes only those that it beats, so ties go to the earlier. */
typedef struct {
    int size, count;
    int32_t *ids;
    float *scores;
} ranking;

static inline void offer(ranking *r, int id, float score)
{
    assert(r->size > 0);
    if (r->count == r->size && !(score > r->scores[r->size - 1]))
        return;
    int rank = r->count < r->size ? r->count++ : r->size - 1;
    for (; rank > 0 && score > r->scores[rank - 1]; rank--) {
        r->scores[rank] = r->scores[rank - 1];
        r->ids[rank] = r->ids[rank - 1];
    }
    r->scores[rank] = score;
    r->ids[rank] = id;
}

static inline void offer_experts(ranking *r, const float *odds, const float *bias, int first, int count)
{
    for (int expert = first; expert < first + count; expert++)
        offer(r, expert, bias ? odds[expert] + bias[expert] : odds[expert]);
}

/* A group's score is the sum of its two best. */
static void offer_best_groups(const moe_config *c, ranking *r, const float *odds, const float *bias)
{
    int32_t ids[MOE_MAX_GROUPS], size = c->experts / c->groups;
    float scores[MOE_MAX_GROUPS];
    ranking groups = {c->groups_used, 0, ids, scores};
    for (int group = 0; group < c->groups; group++) {
        ranking two = {2, 0, (int32_t[2]){0}, (float[2]){0}};
        offer_experts(&two, odds, bias, group * size, size);
        offer(&groups, group, two.scores[0] + two.scores[1]);
    }
    for (int group = 0; group < c->groups; group++)
        for (int i = 0; i < groups.count; i++)
            if (ids[i] == group)
                offer_experts(r, odds, bias, group * size, size);
}

void moe_choose_experts(const moe_runtime *e, int layer, float *scores, int32_t *chosen, float *weights)
{
    const moe_config *c = &e->model->config;
    const moe_layer *l = &e->model->layers[layer];
    if (c->sigmoid_router)
        e->kernels.vector.activate(MOE_SIGMOID_GATE, scores, NULL, c->experts, scores);
    else
        e->kernels.vector.softmax(scores, c->experts);
    ranking best = {c->top_k, 0, chosen, weights};
    if (c->groups > 1)
        offer_best_groups(c, &best, scores, l->selection_bias);
    else
        offer_experts(&best, scores, l->selection_bias, 0, c->experts);

    float sum = 0;
    for (int rank = 0; rank < c->top_k; rank++)
        sum += scores[chosen[rank]];
    float divisor = c->renormalise ? fmaxf(sum, 0x1p-14F) : 1;
    for (int rank = 0; rank < c->top_k; rank++)
        weights[rank] = scores[chosen[rank]] / divisor * (float)c->route_scale *
                        (l->expert_scales ? l->expert_scales[chosen[rank]] : 1);
}

static void choose(void *engine, int row, int core)
{
    (void)core;
    const moe_runtime *e = engine;
    int at = row * e->model->config.top_k;
    const float *ranked[] = {moe_row_of(e->scores, row), moe_current_layer(e)->selection_bias};
    for (int i = 0; i < 2 && ranked[i]; i++) /* ranking would pass over a NaN */
        moe_inspect(e, row, MOE_IN_FFN, ranked[i], e->model->config.experts);
    moe_choose_experts(e, e->layer, moe_row_of(e->scores, row), e->chosen + at, e->chosen_weights + at);
}

void moe_route(moe_runtime *e, const moe_inputs *inputs)
{
    const moe_layer *l = moe_current_layer(e);
    moe_buffer after_scores = {e->scores.data + e->model->config.experts, e->scores.stride};
    moe_product products[] = {
        moe_product_of(l->router, inputs, e->n_live, e->scores),
        moe_product_of(l->shared_gate, inputs, e->n_live, after_scores),
    };
    moe_project(e, products, 2, MOE_PHASE_ROUTER);
    moe_for_live_rows(e, choose);
    moe_lap(e, MOE_PHASE_ROUTER);
}
