#include "coordinator/model/model.h"

#include "kernels/pack.h"
#include "shm/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { ANY = 0, MAX_DIMENSION = 1 << 24, NO_LAYER = -1 };
typedef enum { OPTIONAL, REQUIRED } presence;

/* After the first failure every look-up gives NULL, so the list of tensors below needs no checks of its own. */
typedef struct {
    moe_model *model;
    const moe_gguf *gguf;
    bool *used;
    int layer;
    moe_status status;
    moe_error *err;
} binder;

moe_status moe_model_read_rows(const moe_model *m, const moe_tensor *t, int first, int count, void *out, moe_error *err)
{
    const moe_gguf_file *file = &m->config.gguf->files[t->file];
    size_t row_bytes = moe_type_row_bytes(t->type, t->dims[0]);
    return moe_read_at(file->fd, file->path, t->offset + first * row_bytes, count * row_bytes, out, err);
}

moe_status moe_model_read_matrix(const moe_model *m, const moe_matrix *matrix, int first, int count, void *out,
                                 moe_error *err)
{
    return moe_model_read_rows(m, matrix->tensor, first, count, out, err);
}

static const moe_tensor *find(binder *b, const char *role, const char *suffix, presence need, int cols, int rows,
                              int count)
{
    if (b->status != MOE_OK)
        return NULL;
    char name[96];
    if (b->layer == NO_LAYER)
        snprintf(name, sizeof name, "%s.%s", role, suffix);
    else
        snprintf(name, sizeof name, "blk.%d.%s.%s", b->layer, role, suffix);
    const moe_tensor *t = moe_gguf_tensor(b->gguf, name);
    if (!t) {
        if (need == REQUIRED)
            b->status = moe_fail(b->err, MOE_EINPUT, "%s: the tensor %s is missing", b->gguf->path, name);
        return NULL;
    }
    const int wanted[MOE_GGUF_MAX_DIMS] = {cols, rows, count, 1};
    for (int d = 0; d < MOE_GGUF_MAX_DIMS; d++) {
        if (wanted[d] == ANY ? t->dims[d] > MAX_DIMENSION : t->dims[d] != wanted[d]) {
            b->status = moe_fail(b->err, MOE_EINPUT, "%s: %s: dimension %d is %" PRId64 ", but must be %s%d",
                                 b->gguf->path, name, d, t->dims[d], wanted[d] == ANY ? "at most " : "",
                                 wanted[d] == ANY ? MAX_DIMENSION : wanted[d]);
            return NULL;
        }
    }
    b->used[t - b->gguf->tensors] = true;
    return t;
}

static const float *vector(binder *b, const char *role, const char *suffix, presence need, int n)
{
    const moe_tensor *t = find(b, role, suffix, need, n, 1, 1);
    if (!t)
        return NULL;
    float *values = b->model->vectors[t - b->gguf->tensors] = malloc(t->dims[0] * sizeof *values);
    void *stored = malloc(t->bytes);
    b->status = values && stored ? moe_model_read_rows(b->model, t, 0, 1, stored, b->err)
                                 : moe_fail(b->err, MOE_ENOMEM, "out of memory");
    if (b->status == MOE_OK)
        moe_dequantise(t->type, stored, (int)t->dims[0], values);
    free(stored);
    return values;
}

static const float *norm(binder *b, const char *role, int n)
{
    return vector(b, role, "weight", REQUIRED, n);
}

static const moe_matrix *matrix(binder *b, const char *role, presence need, int cols, int rows)
{
    const moe_tensor *t = find(b, role, "weight", need, cols, rows, 1);
    if (!t)
        return NULL;
    int index = b->model->n_matrices++;
    const float *bias = vector(b, role, "bias", OPTIONAL, (int)t->dims[1]);
    b->model->matrices[index] = (moe_matrix){t, t->type, (int)t->dims[1], cols, index, t->bytes, bias};
    return &b->model->matrices[index];
}

static moe_ffn ffn(binder *b, presence need, const char *gate, const char *up, const char *down)
{
    int width = b->model->config.width;
    moe_ffn f = {.gate = matrix(b, gate, need, width, ANY)};
    if (f.gate) {
        f.up = matrix(b, up, REQUIRED, width, f.gate->rows);
        f.down = matrix(b, down, REQUIRED, f.gate->rows, width);
    }
    return f;
}

static void bind_layer(binder *b, moe_layer *l)
{
    const moe_config *c = &b->model->config;
    int queries = c->heads * c->head, keys = c->kv_heads * c->head;
    l->attention_norm = norm(b, "attn_norm", c->width);
    l->query = matrix(b, "attn_q", REQUIRED, c->width, queries);
    l->key = matrix(b, "attn_k", REQUIRED, c->width, keys);
    l->value = matrix(b, "attn_v", REQUIRED, c->width, keys);
    l->attention_output = matrix(b, "attn_output", REQUIRED, queries, c->width);
    if (c->qk_norm != MOE_QK_NORM_NONE) {
        l->query_norm = norm(b, "attn_q_norm", c->qk_norm == MOE_QK_NORM_HEAD ? c->head : queries);
        l->key_norm = norm(b, "attn_k_norm", c->qk_norm == MOE_QK_NORM_HEAD ? c->head : keys);
    }
    l->ffn_norm = norm(b, "ffn_norm", c->width);
    if (!c->experts) {
        l->dense = ffn(b, REQUIRED, "ffn_gate", "ffn_up", "ffn_down");
        return;
    }
    l->router = matrix(b, "ffn_gate_inp", REQUIRED, c->width, c->experts);
    const char *roles[] = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
    for (int i = 0; i < 3; i++) {
        const moe_tensor *t = find(b, roles[i], "weight", REQUIRED, ANY, ANY, c->experts);
        if (!t)
            return;
        b->model->experts[b->layer].matrices[i] = (moe_expert_source){t->type, t->dims[1], t->dims[0]};
        b->model->expert_bytes += t->bytes;
        for (int x = 0; x < c->experts; x++)
            b->model->places[(b->layer * c->experts + x) * 3 + i] =
                (moe_place){b->gguf->files[t->file].fd, t->offset + t->bytes / c->experts * x};
    }
    l->dense = ffn(b, OPTIONAL, "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp");
}

static moe_status bind_all(binder *b)
{
    moe_model *m = b->model;
    const moe_config *c = &m->config;
    m->embedding = find(b, "token_embd", "weight", REQUIRED, c->width, ANY, 1);
    if (!m->embedding)
        return b->status;
    m->vocab = (int)m->embedding->dims[1];
    m->output_norm = norm(b, "output_norm", c->width);
    m->output =
        matrix(b, moe_gguf_tensor(b->gguf, "output.weight") ? "output" : "token_embd", REQUIRED, c->width, m->vocab);
    const float *divisors = vector(b, "rope_freqs", "weight", OPTIONAL, c->rope.dims / 2);
    for (b->layer = 0; b->layer < c->layers; b->layer++)
        bind_layer(b, &m->layers[b->layer]);
    MOE_TRY(b->status);
    moe_rope_init(&c->rope, divisors, &m->rope);
    for (int i = 0; i < b->gguf->n_tensors; i++)
        if (!b->used[i])
            return moe_fail(b->err, MOE_EINPUT, "%s: the tensor %s has no role in %s as moerun knows it", b->gguf->path,
                            b->gguf->tensors[i].name, c->arch);
    return MOE_OK;
}

moe_status moe_model_open(const moe_gguf *g, moe_model **out, moe_error *err)
{
    *out = NULL;
    moe_config config;
    MOE_TRY(moe_config_read(g, &config, err));
    moe_model *m = calloc(1, sizeof *m);
    if (!m)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    m->config = config;
    m->layers = calloc(config.layers, sizeof *m->layers);
    m->experts = calloc(config.layers, sizeof *m->experts);
    m->places = calloc(config.layers * config.experts * 3 + 1, sizeof *m->places);
    m->files = calloc(g->n_files, sizeof *m->files);
    for (int i = 0; m->files && i < g->n_files; i++)
        m->files[i] = g->files[i].fd;
    m->matrices = calloc(g->n_tensors + 1, sizeof *m->matrices);
    m->vectors = calloc(g->n_tensors + 1, sizeof *m->vectors);
    binder b = {m, g, calloc(g->n_tensors + 1, sizeof *b.used), NO_LAYER, MOE_OK, err};
    moe_status st =
        m->layers && m->matrices && m->vectors && b.used ? bind_all(&b) : moe_fail(err, MOE_ENOMEM, "out of memory");
    free(b.used);
    if (st == MOE_OK)
        *out = m;
    else
        moe_model_close(m);
    return st;
}

void moe_model_close(moe_model *m)
{
    if (!m)
        return;
    for (int i = 0; m->vectors && i < m->config.gguf->n_tensors; i++)
        free(m->vectors[i]);
    free(m->vectors);
    free(m->matrices);
    free(m->layers);
    free(m->files);
    free(m->experts);
    free(m->places);
    free(m);
}
