#include "coordinator/forward/transformer.h"

#define DESCRIPTOR(constant, name) [MOE_BLOCK_##constant] = &moe_block_##name,
const moe_block_type *const moe_block_types[MOE_BLOCK_KINDS] = {MOE_BLOCKS(DESCRIPTOR)};

moe_cache_place moe_place_block(const moe_model *m, const moe_block *block, moe_kv_type type, moe_cache_layout *layout)
{
    const moe_block_type *t = moe_block_types[block->kind];
    return t->need ? moe_cache_layout_add(layout, t->need(&m->config, &m->config.layer[block->layer], type))
                   : (moe_cache_place){0};
}

/* Waits for the back end, and frees the scratch memory beyond `kept_bytes`. */
static void finish(moe_pass *p, size_t kept_bytes)
{
    moe_submit(p, (moe_op){.kind = MOE_OP_FINISH});
    p->used_bytes = kept_bytes;
}

moe_buffer moe_embed(moe_pass *p, int n_rows)
{
    const moe_model *m = p->model;
    for (p->last_mixer = &m->blocks[m->n_blocks - 1]; p->last_mixer > m->blocks; p->last_mixer--)
        if (moe_block_types[p->last_mixer->kind]->need)
            break;
    moe_buffer x = moe_new(p, (moe_buffer){.rows = n_rows}, 1, p->config->width);
    for (int i = 0; i < MOE_MAX_ROPES; i++)
        p->angles[i] = moe_new(p, x, 1, 2 * m->ropes[i].pairs);
    size_t lasting_bytes = p->used_bytes;

    moe_submit(p, (moe_op){MOE_OP_EMBED, .x = x, .y = moe_new(p, x, 1, x.width)});
    moe_scale(p, x, (float)p->config->embedding_scale);
    moe_check(p, x);
    for (int i = 0; i < MOE_MAX_ROPES; i++)
        moe_submit(p, (moe_op){MOE_OP_ANGLES, .x = p->angles[i], .rope = &m->ropes[i]});
    finish(p, lasting_bytes);
    return x;
}

static moe_buffer join(moe_pass *p, moe_buffer x, moe_buffer branch)
{
    const moe_join *j = &p->block->join;
    if (x.selection != branch.selection)
        x = moe_select_into(p, x, x);
    if (j->norm)
        moe_norm_in_place(p, branch, j->norm);
    moe_add(p, x, (float)p->config->residual_scale, branch);
    if (j->stream_scale)
        moe_scale(p, x, *j->stream_scale);
    moe_check(p, x);
    return x;
}

moe_buffer moe_run_layer(moe_pass *p, int layer, moe_buffer x)
{
    const moe_model *m = p->model;
    size_t lasting_bytes = p->used_bytes;
    for (const moe_block *b = p->block ? p->block + 1 : m->blocks; b < m->blocks + m->n_blocks && b->layer == layer;
         b++) {
        p->block = b;
        p->place = moe_place_block(m, b, p->kv_type, &p->placed);
        x = join(p, x, moe_block_types[b->kind]->run(p, b->weights, x));
    }
    finish(p, lasting_bytes);
    return x;
}

moe_buffer moe_norm_output(moe_pass *p, moe_buffer x)
{
    moe_buffer state = moe_norm(p, x, p->model->output_norm);
    finish(p, p->used_bytes);
    return state;
}

void moe_unembed(moe_pass *p, moe_buffer logits, moe_buffer state, moe_fault_note overflow)
{
    const moe_config *c = p->config;
    size_t lasting_bytes = p->used_bytes;
    moe_project_into(p, MOE_PHASE_LOGITS, logits, p->model->output, state);
    if (c->logit_divisor != 1)
        moe_submit(p, (moe_op){MOE_OP_DIVIDE, MOE_PHASE_LOGITS, .x = logits, .factor = (float)c->logit_divisor});
    moe_submit(p, (moe_op){MOE_OP_CHECK, MOE_PHASE_LOGITS, .x = logits, .check = overflow});
    if (c->logit_cap > 0)
        moe_submit(p, (moe_op){MOE_OP_SOFT_CAP, MOE_PHASE_LOGITS, .x = logits, .factor = (float)c->logit_cap});
    finish(p, lasting_bytes);
}
