#include "coordinator/cluster/wire.h"

#include "base/memory.h"

enum { LEAST_CUT_TOKENS = 64 };

moe_wire_sizes moe_wire_sizes_of(const moe_layer_source *layer)
{
    moe_wire_sizes s = {.output_bytes = layer->matrices[MOE_DOWN].rows * sizeof(float)};
    for (const moe_expert_source *m = layer->matrices; m < layer->matrices + MOE_DOWN; m++)
        s.input_bytes[moe_input_kind_of(m->type)] = moe_input_bytes(moe_input_kind_of(m->type), m->cols);
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++)
        s.all_input_bytes += s.input_bytes[kind];
    return s;
}

static moe_wire_sizes widest(const moe_experts *e)
{
    moe_wire_sizes most = {0};
    for (int layer = 0; layer < e->n_layers; layer++) {
        moe_wire_sizes s = moe_wire_sizes_of(&e->layers[layer]);
        most.all_input_bytes = s.all_input_bytes > most.all_input_bytes ? s.all_input_bytes : most.all_input_bytes;
        most.output_bytes = s.output_bytes > most.output_bytes ? s.output_bytes : most.output_bytes;
    }
    return most;
}

size_t moe_order_bytes(const moe_experts *e, int top_k, int tokens)
{
    return moe_round_up(sizeof(moe_order) + e->n_experts * sizeof(int32_t) +
                            tokens * (top_k * sizeof(int32_t) + widest(e).all_input_bytes),
                        64);
}

size_t moe_answer_bytes(const moe_experts *e, int top_k, int tokens)
{
    return (size_t)tokens * top_k * widest(e).output_bytes + MOE_MAX_HOSTS * (sizeof(moe_host_report) + 64);
}

moe_pieces moe_cut_pieces(const int32_t *choices, int n_tokens, int top_k, int n_held, int32_t *rows)
{
    moe_pieces p = {.count = n_tokens < LEAST_CUT_TOKENS ? 1 : MOE_MAX_PIECES};
    int next[MOE_MAX_PIECES];
    for (int i = 0; i < n_tokens * top_k; i++)
        if (choices[i] >= 0)
            p.starts[choices[i] * p.count / n_held + 1]++;
    for (int piece = 0; piece < p.count; piece++)
        p.starts[piece + 1] += next[piece] = p.starts[piece];
    for (int i = 0; i < n_tokens * top_k; i++)
        rows[i] = choices[i] < 0 ? -1 : next[choices[i] * p.count / n_held]++;
    return p;
}

moe_status moe_await_peer(const moe_link *link, int peer, const char *name, moe_error *err)
{
    if (link->await(peer))
        return MOE_OK;
    return moe_fail(err, MOE_ESYSTEM, "lost rank %d%s%s: it has been silent for %d seconds", peer, *name ? " on " : "",
                    name, MOE_LINK_PATIENCE_S);
}
