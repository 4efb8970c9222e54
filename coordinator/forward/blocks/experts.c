/* A mixture of experts: a router, the routed experts that the workers run, and in many models a shared expert. */
#include "coordinator/forward/blocks/dense_ffn.h"

#include <math.h>

/* What a layer lacks is NULL. */
typedef struct {
    const float *norm;
    const moe_matrix *router;
    moe_routing routing;
    const float *down_biases;
    moe_ffn shared;
    const moe_matrix *shared_gate;

    /* In Gemma 4, `norm` serves the shared expert alone, and both kinds of expert are normalised before their sum. */
    const float *router_norm, *routed_norm, *routed_post_norm, *shared_post_norm;
} weights;

static void bind_own_norms(moe_binder *b, weights *w)
{
    int width = b->config->width;
    float *scale = moe_bind_floats(b, "ffn_gate_inp.scale", MOE_REQUIRED, width, 1);
    for (int i = 0; scale && i < width; i++)
        scale[i] /= sqrtf((float)width);
    w->router_norm = scale;
    w->routed_norm = moe_bind_norm(b, "pre_ffw_norm_2", width);
    w->shared_post_norm = moe_bind_norm(b, "post_ffw_norm_1", width);
    w->routed_post_norm = moe_bind_norm(b, "post_ffw_norm_2", width);
}

static void bind(moe_binder *b, void *out, moe_join *join)
{
    const moe_config *c = b->config;
    weights *w = out;
    w->norm = moe_bind_ffn_norms(b, join);
    w->router = moe_bind_matrix(b, "ffn_gate_inp", MOE_REQUIRED, c->width, c->experts);
    w->routing.selection_bias =
        moe_bind_floats(b, "exp_probs_b.bias", c->selection_bias ? MOE_REQUIRED : MOE_OPTIONAL, c->experts, 1);
    w->down_biases = moe_bind_experts(b);
    const char *ollama_name = "ffn_gate_inp.per_expert_scale";
    w->routing.expert_scales = moe_bind_floats(b, moe_bind_has(b, ollama_name) ? ollama_name : "ffn_down_exps.scale",
                                               MOE_OPTIONAL, c->experts, 1);
    w->shared = moe_bind_ffn(b, c->post_norms || c->gated_shared_expert ? MOE_REQUIRED : MOE_OPTIONAL, !c->post_norms);
    if (c->gated_shared_expert)
        w->shared_gate = moe_bind_matrix(b, "ffn_gate_inp_shexp", MOE_REQUIRED, c->width, 1);
    if (c->post_norms)
        bind_own_norms(b, w);
}

/* The residual stream changes little in a layer, so the next layer's router, asked now, predicts its own choices. */
static moe_lookahead look_ahead(moe_pass *p, moe_buffer x)
{
    const moe_block *next = p->block + 1, *end = p->model->blocks + p->model->n_blocks;
    while (next < end && next->kind != MOE_BLOCK_EXPERTS)
        next++;
    if (next == end || next->layer != p->block->layer + 1 ||
        moe_is_offloaded(p->model, p->offload, next) != moe_is_offloaded(p->model, p->offload, p->block))
        return (moe_lookahead){0};
    int next_rows = next < p->last_mixer || !p->selection ? x.rows : p->n_selected;
    moe_prefetch_scope scope =
        p->backend ? moe_prefetch_decide(p->prefetcher, x.rows, next_rows) : MOE_PREFETCH_PREDICTED;
    if (scope != MOE_PREFETCH_PREDICTED)
        return (moe_lookahead){.all = scope == MOE_PREFETCH_ALL};
    const weights *w = next->weights;
    moe_buffer normed = moe_norm(p, moe_needed_by(p, next, x), w->router_norm ? w->router_norm : w->norm);
    return (moe_lookahead){.predicted =
                               moe_route(p, w->routing, moe_project_as(p, MOE_PHASE_ROUTER, w->router, normed), true)};
}

static moe_buffer run(moe_pass *p, const void *bound, moe_buffer x)
{
    const weights *w = bound;
    moe_buffer normed = moe_norm(p, x, w->norm);
    moe_buffer router_input = w->router_norm ? moe_norm(p, x, w->router_norm) : normed;
    moe_buffer routed_input = w->routed_norm ? moe_norm(p, x, w->routed_norm) : normed;
    moe_buffer scores = moe_project_as(p, MOE_PHASE_ROUTER, w->router, router_input);
    moe_buffer shared_gate = moe_project_as(p, MOE_PHASE_ROUTER, w->shared_gate, router_input);
    moe_choices choices = moe_route(p, w->routing, scores, false);

    moe_start_experts(p, routed_input, choices, look_ahead(p, x));
    moe_buffer shared = w->shared.gate ? moe_run_ffn(p, &w->shared, normed) : (moe_buffer){0};
    moe_buffer sum = moe_await_experts(p, routed_input, choices, w->down_biases);

    if (w->routed_post_norm) {
        moe_norm_in_place(p, sum, w->routed_post_norm);
        moe_norm_in_place(p, shared, w->shared_post_norm);
    }
    if (w->shared_gate)
        moe_submit(p, (moe_op){MOE_OP_ADD_GATED, .x = sum, .y = shared, .gate = shared_gate});
    else if (w->shared.gate)
        moe_add(p, sum, 1, shared);
    return sum;
}

const moe_block_type moe_block_experts = {"feed-forward", sizeof(weights), bind, NULL, run};
