/*
 * Notices where a row's values first stop being finite. That fails no pass, since the other sequences in it are sound:
 * the sequence remembers the place, and its logits from there on are an error that names it.
 */
#include "coordinator/forward/state.h"
#include "kernels/half.h"

enum { SOUND, IN_EMBEDDING, FIRST_LAYER }; /* a fault's places; each layer has two, the mixer's and the FFN's */

/* Only an exponent of all ones carries into the top bit. Blocks of a fixed length let the compiler use vectors. */
bool moe_all_finite(const float *values, size_t n)
{
    enum { BLOCK = 16 };
    uint32_t carries[BLOCK] = {0}, carry = 0;
    size_t i = 0;
    for (; i + BLOCK <= n; i += BLOCK)
        for (size_t j = 0; j < BLOCK; j++)
            carries[j] |= (moe_float_bits(values[i + j]) & 0x7f800000) + 0x800000;
    for (size_t j = 0; j < BLOCK; j++)
        carry |= carries[j] | (i + j < n ? (moe_float_bits(values[i + j]) & 0x7f800000) + 0x800000 : 0);
    return !(carry >> 31);
}

void moe_inspect(const moe_runtime *e, int row, moe_layer_half half, const float *values, int n)
{
    int *place = &e->fault_places[e->live[row]];
    if (*place == SOUND && !moe_all_finite(values, n))
        *place = e->layer < 0 ? IN_EMBEDDING : FIRST_LAYER + 2 * e->layer + (int)half;
}

void moe_settle_faults(moe_runtime *e)
{
    for (int row = 0; row < e->n_rows; row++) {
        moe_fault *first = moe_sequence_fault(e->rows[row].sequence);
        if (first->place == SOUND)
            *first = (moe_fault){e->fault_places[row], e->rows[row].position};
        e->fault_places[row] = first->place;
    }
}

moe_status moe_check_row(const moe_runtime *e, int row, moe_error *err)
{
    const char *path = e->model->config.gguf->path;
    int place = e->fault_places[e->live[row]], layer = (place - FIRST_LAYER) / 2;
    if (place == SOUND)
        return MOE_OK;
    if (place == IN_EMBEDDING)
        return moe_fail(err, MOE_EINPUT, "%s: the embedding layer (token_embd)" MOE_NOT_FINITE, path);
    const char *block = (place - FIRST_LAYER) % 2 == MOE_IN_FFN                  ? "feed-forward"
                        : e->model->config.layer[layer].mixer == MOE_MIXER_DELTA ? "recurrent"
                                                                                 : "attention";
    return moe_fail(err, MOE_EINPUT, "%s: the %s block of layer %d (blk.%d)" MOE_NOT_FINITE, path, block, layer, layer);
}
