/* The tensors of a layer's second half, in every arrangement that files have. */
#include "coordinator/model/binder.h"

#include <math.h>
#include <stdio.h>

static const char *const matrix_names[MOE_EXPERT_MATRICES] = {"gate", "up", "down"};

static moe_ffn bind_dense(moe_binder *b, moe_need need, const char *gate, const char *up, const char *down)
{
    int width = b->config->width;
    moe_ffn f = {.gate = moe_bind_matrix(b, gate, need, width, MOE_ANY_SIZE)};
    if (f.gate) {
        f.up = moe_bind_matrix(b, up, MOE_REQUIRED, width, f.gate->rows);
        f.down = moe_bind_matrix(b, down, MOE_REQUIRED, f.gate->rows, width);
    }
    return f;
}

static moe_place place_of(const moe_binder *b, const moe_tensor *t, int64_t row)
{
    return (moe_place){b->model->files[t->file].fd, t->offset + row * moe_type_row_bytes(t->type, t->dims[0]), 0};
}

static void place_expert(moe_binder *b, int expert, int matrix, const moe_tensor *t, int64_t first_row, int rows)
{
    moe_model *m = b->model;
    moe_expert_source *source = &m->experts[b->layer].matrices[matrix];
    if (expert > 0 && source->type != (int32_t)t->type)
        b->status = moe_fail(b->err, MOE_EINPUT, "%s: %s is %s, unlike the same matrix of expert 0",
                             b->config->gguf->path, t->name, moe_types[t->type].name);
    *source = (moe_expert_source){t->type, rows, (int32_t)t->dims[0], moe_type_row_bytes(t->type, t->dims[0])};
    m->places[((size_t)b->layer * b->config->experts + expert) * MOE_EXPERT_MATRICES + matrix] =
        place_of(b, t, first_row);
    m->expert_bytes += source->row_bytes * rows;
}

/* In one tensor for all experts or, as in old Mixtral files, in one for each. */
static void bind_expert_matrix(moe_binder *b, int matrix, int cols, int rows)
{
    char name[64];
    snprintf(name, sizeof name, "ffn_%s.0.weight", matrix_names[matrix]);
    bool apart = moe_bind_has(b, name);
    const moe_tensor *t = NULL;
    for (int expert = 0; expert < b->config->experts; expert++) {
        if (apart) {
            snprintf(name, sizeof name, "ffn_%s.%d.weight", matrix_names[matrix], expert);
            t = moe_bind_tensor(b, name, MOE_REQUIRED, cols, rows, 1);
        } else if (!t) {
            snprintf(name, sizeof name, "ffn_%s_exps.weight", matrix_names[matrix]);
            t = moe_bind_tensor(b, name, MOE_REQUIRED, cols, rows, b->config->experts);
        }
        if (!t)
            return;
        rows = (int)t->dims[1];
        place_expert(b, expert, matrix, t, apart ? 0 : (int64_t)expert * rows, rows);
    }
}

/* Each expert has its gate rows, then its up rows. */
static void bind_fused_gate_up(moe_binder *b, int hidden)
{
    const moe_config *c = b->config;
    const moe_tensor *t = moe_bind_tensor(b, "ffn_gate_up_exps.weight", MOE_REQUIRED, c->width, 2 * hidden, c->experts);
    for (int i = 0; t && i < 2 * c->experts; i++)
        place_expert(b, i / 2, i % 2 ? MOE_UP : MOE_GATE, t, (int64_t)i * hidden, hidden);
}

static void bind_expert_biases(moe_binder *b, moe_layer *l, int hidden)
{
    const moe_config *c = b->config;
    moe_layer_source *source = &b->model->experts[b->layer];
    source->has_biases = true;
    for (int matrix = MOE_GATE; matrix <= MOE_UP; matrix++) {
        const char *name = matrix == MOE_GATE ? "ffn_gate_exps.bias" : "ffn_up_exps.bias";
        const moe_tensor *t = moe_bind_tensor(b, name, MOE_REQUIRED, hidden, c->experts, 1);
        if (t && t->type != MOE_F32)
            b->status = moe_fail(b->err, MOE_EINPUT, "%s: %s is %s, but must be F32", c->gguf->path, t->name,
                                 moe_types[t->type].name);
        else if (t)
            source->biases[matrix] = place_of(b, t, 0);
    }
    l->down_biases = moe_bind_floats(b, "ffn_down_exps.bias", MOE_REQUIRED, c->width, c->experts);
}

static void bind_experts(moe_binder *b, moe_layer *l)
{
    const moe_config *c = b->config;
    moe_layer_source *source = &b->model->experts[b->layer];
    source->activation = c->activation;
    l->router = moe_bind_matrix(b, "ffn_gate_inp", MOE_REQUIRED, c->width, c->experts);
    l->selection_bias =
        moe_bind_floats(b, "exp_probs_b.bias", c->selection_bias ? MOE_REQUIRED : MOE_OPTIONAL, c->experts, 1);
    if (moe_bind_has(b, "ffn_gate_up_exps.weight")) {
        bind_expert_matrix(b, MOE_DOWN, MOE_ANY_SIZE, c->width);
        bind_fused_gate_up(b, source->matrices[MOE_DOWN].cols);
    } else {
        bind_expert_matrix(b, MOE_GATE, c->width, MOE_ANY_SIZE);
        bind_expert_matrix(b, MOE_UP, c->width, source->matrices[MOE_GATE].rows);
        bind_expert_matrix(b, MOE_DOWN, source->matrices[MOE_GATE].rows, c->width);
    }
    l->expert_scales = moe_bind_floats(b, "ffn_down_exps.scale", MOE_OPTIONAL, c->experts, 1);
    if (c->expert_biases)
        bind_expert_biases(b, l, source->matrices[MOE_GATE].rows);
}

/* The router, the experts and the dense FFN each have norms of their own. */
static void bind_side_by_side(moe_binder *b, moe_layer *l)
{
    int width = b->config->width;
    float *scale = moe_bind_floats(b, "ffn_gate_inp.scale", MOE_REQUIRED, width, 1);
    for (int i = 0; scale && i < width; i++)
        scale[i] /= sqrtf((float)width);
    l->router_norm = scale;
    l->experts_norm = moe_bind_norm(b, "pre_ffw_norm_2", width);
    l->dense_post_norm = moe_bind_norm(b, "post_ffw_norm_1", width);
    l->experts_post_norm = moe_bind_norm(b, "post_ffw_norm_2", width);
}

void moe_bind_ffn(moe_binder *b, moe_layer *l)
{
    const moe_config *c = b->config;
    bool routed = c->experts && b->layer >= c->dense_layers;
    bool other_name = !c->post_norms && moe_bind_has(b, "post_attention_norm.weight");
    l->ffn_norm = moe_bind_norm(b, other_name ? "post_attention_norm" : "ffn_norm", c->width);
    if (routed)
        bind_experts(b, l);
    if (!routed || c->post_norms) {
        l->dense = bind_dense(b, MOE_REQUIRED, "ffn_gate", "ffn_up", "ffn_down");
    } else {
        l->dense = bind_dense(b, c->gated_shared_expert ? MOE_REQUIRED : MOE_OPTIONAL, "ffn_gate_shexp", "ffn_up_shexp",
                              "ffn_down_shexp");
        if (c->gated_shared_expert)
            l->shared_gate = moe_bind_matrix(b, "ffn_gate_inp_shexp", MOE_REQUIRED, c->width, 1);
    }
    if (!c->post_norms)
        return;
    if (routed)
        bind_side_by_side(b, l);
    l->ffn_post_norm = moe_bind_norm(b, "post_ffw_norm", c->width);
    l->output_scale = moe_bind_floats(b, "layer_output_scale.weight", MOE_OPTIONAL, 1, 1);
}
