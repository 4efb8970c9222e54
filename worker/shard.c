#include "worker/shard.h"

#include "kernels/pack.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Rows pass through a buffer that stays in L2. Mapping the file instead would count it twice as resident. */
enum { READ_BYTES = 256 << 10, CLAIM_BYTES = 64 << 20 };

static const moe_layer_source *source_of(const moe_shard *s, int layer)
{
    return (const moe_layer_source *)moe_exchange_at(s->exchange, s->exchange->layers_at) + layer;
}

static moe_status read_bias(moe_shard *s, int layer, int matrix, moe_error *err)
{
    moe_shard_matrix *m = &s->layers[layer].matrices[matrix];
    moe_place place = source_of(s, layer)->biases[matrix];
    size_t all_rows = source_of(s, layer)->matrices[matrix].rows;
    m->bias = calloc((size_t)s->exchange->n_experts * m->rows + 1, sizeof *m->bias);
    if (!m->bias)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    for (size_t expert = 0; expert < (size_t)s->exchange->n_experts; expert++)
        MOE_TRY(moe_read_at(place.fd, s->exchange->model_path,
                            place.offset + (expert * all_rows + m->first_row) * sizeof(float), m->rows * sizeof(float),
                            m->bias + expert * m->rows, err));
    return MOE_OK;
}

moe_status moe_shard_open(moe_exchange *x, moe_worker_plan *plan, moe_shard *s, moe_error *err)
{
    *s = (moe_shard){.exchange = x, .plan = plan};
    s->layers = calloc(x->n_layers, sizeof *s->layers);
    s->load_items = calloc(x->n_layers, sizeof *s->load_items);
    if (!s->layers || !s->load_items)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    size_t bytes = 0;
    for (int l = 0; l < x->n_layers; l++) {
        moe_shard_layer *layer = &s->layers[l];
        for (int m = 0; m < MOE_EXPERT_MATRICES; m++) {
            const moe_expert_source *source = &source_of(s, l)->matrices[m];
            if (source->type < 0 || source->type >= MOE_TYPE_COUNT || source->rows < 0 || source->cols < 0)
                return moe_fail(err, MOE_ESYSTEM, "layer %d of the plan is malformed", l);
            moe_row_share rows = moe_worker_rows(plan, l, m, source->rows);
            layer->matrices[m] =
                (moe_shard_matrix){source->type, rows.first, rows.count, source->cols, layer->expert_bytes, NULL};
            layer->expert_bytes += moe_round_up(moe_packed_bytes(source->type, rows.count, source->cols), 64);
        }
        layer->activation = source_of(s, l)->activation;
        for (int m = 0; source_of(s, l)->has_biases && m < MOE_DOWN; m++)
            MOE_TRY(read_bias(s, l, m, err));
        layer->offset = bytes;
        bytes += layer->expert_bytes * x->n_experts;
        s->load_items[l] = (moe_work_item){.units = x->n_experts, .unit_cost = (int64_t)layer->expert_bytes + 1};
    }
    moe_work_prepare(s->load_items, x->n_layers);
    size_t flags_at = bytes;
    bytes += (size_t)x->n_layers * x->n_experts;
    if (ftruncate(plan->shard_fd, (off_t)(plan->shard_offset + bytes)))
        return moe_fail(err, MOE_ESYSTEM, "cannot size its shard to %zu bytes: %s", bytes, strerror(errno));
    MOE_TRY(moe_map(plan->shard_fd, plan->shard_offset, bytes, &s->memory, err));
    moe_bind(&s->memory, plan->node); /* the coordinator meets the same refusal, and warns */
    s->packed = (_Atomic uint8_t *)s->memory.data + flags_at;
    return MOE_OK;
}

uint8_t *moe_shard_weights(const moe_shard *s, int layer, int expert, int matrix, int row)
{
    const moe_shard_layer *l = &s->layers[layer];
    const moe_shard_matrix *m = &l->matrices[matrix];
    return s->memory.data + l->offset + expert * l->expert_bytes + m->offset + moe_packed_bytes(m->type, row, m->cols);
}

static int rows_per_read(const moe_shard_matrix *m)
{
    return m->rows ? MOE_GROUP_ROWS * (1 + READ_BYTES / moe_packed_bytes(m->type, 1, m->cols)) : 0;
}

static moe_status load_expert(moe_shard *s, int layer, int expert, void *buffer, moe_error *err)
{
    const moe_shard_layer *l = &s->layers[layer];
    _Atomic uint8_t *packed = &s->packed[layer * s->exchange->n_experts + expert];
    if (!*packed)
        moe_commit_huge(&s->memory, l->offset + expert * l->expert_bytes, l->expert_bytes);
    for (int i = 0; i < MOE_EXPERT_MATRICES; i++) {
        const moe_shard_matrix *m = &l->matrices[i];
        const moe_place *source = (const moe_place *)moe_exchange_at(s->exchange, s->exchange->places_at) +
                                  ((size_t)layer * s->exchange->n_experts + expert) * MOE_EXPERT_MATRICES + i;
        size_t row_bytes = moe_type_row_bytes(m->type, m->cols);
        uint64_t start = source->offset + m->first_row * row_bytes;
        for (int row = 0, step = rows_per_read(m); !*packed && row < m->rows; row += step) {
            int rows = m->rows - row < step ? m->rows - row : step;
            MOE_TRY(moe_read_at(source->fd, s->exchange->model_path, start + row * row_bytes, rows * row_bytes, buffer,
                                err));
            moe_pack(m->type, buffer, rows, m->cols, moe_shard_weights(s, layer, expert, i, row));
        }
        atomic_fetch_add(&s->plan->loaded_bytes, m->rows * row_bytes);
    }
    *packed = 1;
    return MOE_OK;
}

moe_status moe_shard_load(moe_shard *s, int threads, moe_error *err)
{
    size_t buffer_bytes = 1, expert_bytes = 1;
    for (const moe_shard_layer *l = s->layers; l < s->layers + s->exchange->n_layers; l++) {
        expert_bytes = l->expert_bytes > expert_bytes ? l->expert_bytes : expert_bytes;
        for (const moe_shard_matrix *m = l->matrices; m < l->matrices + MOE_EXPERT_MATRICES; m++) {
            size_t bytes = moe_packed_bytes(m->type, rows_per_read(m), m->cols);
            buffer_bytes = bytes > buffer_bytes ? bytes : buffer_bytes;
        }
    }
    void *buffer = malloc(buffer_bytes);
    moe_status st = buffer ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
    int max_experts = (int)(1 + CLAIM_BYTES / expert_bytes);
    moe_claim c;
    while (st == MOE_OK &&
           moe_work_claim(s->load_items, s->exchange->n_layers, &s->load_cursor, threads, max_experts, &c))
        for (int expert = c.first; st == MOE_OK && expert < c.first + c.count; expert++)
            st = load_expert(s, c.item, expert, buffer, err);
    free(buffer);
    return st;
}
