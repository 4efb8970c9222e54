/* Finds a layer's routed experts, in every arrangement that files have. */
#include "coordinator/model/binder.h"

#include <stdio.h>

static const char *const matrix_names[MOE_EXPERT_MATRICES] = {"gate", "up", "down"};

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

static const float *bind_biases(moe_binder *b, int hidden)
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
    return moe_bind_floats(b, "ffn_down_exps.bias", MOE_REQUIRED, c->width, c->experts);
}

const float *moe_bind_experts(moe_binder *b)
{
    const moe_config *c = b->config;
    moe_layer_source *source = &b->model->experts[b->layer];
    source->activation = c->activation;
    if (moe_bind_has(b, "ffn_gate_up_exps.weight")) {
        bind_expert_matrix(b, MOE_DOWN, MOE_ANY_SIZE, c->width);
        bind_fused_gate_up(b, source->matrices[MOE_DOWN].cols);
    } else {
        bind_expert_matrix(b, MOE_GATE, c->width, MOE_ANY_SIZE);
        bind_expert_matrix(b, MOE_UP, c->width, source->matrices[MOE_GATE].rows);
        bind_expert_matrix(b, MOE_DOWN, source->matrices[MOE_GATE].rows, c->width);
    }
    return c->expert_biases ? bind_biases(b, source->matrices[MOE_GATE].rows) : NULL;
}
