/* Answers questions about a loaded vocabulary. */
#include "coordinator/tokenizer/scheme.h"

int32_t moe_vocab_size(const moe_vocab *v)
{
    return v->size;
}

int32_t moe_vocab_bos(const moe_vocab *v)
{
    return v->bos;
}

int32_t moe_vocab_eos(const moe_vocab *v)
{
    return v->eos;
}

bool moe_vocab_adds_bos(const moe_vocab *v)
{
    return v->adds_bos;
}

const moe_tokens *moe_vocab_end_tokens(const moe_vocab *v)
{
    return &v->end_tokens;
}

const moe_tokens *moe_vocab_suppressed_tokens(const moe_vocab *v)
{
    return &v->suppressed_tokens;
}

bool moe_vocab_is_end(const moe_vocab *v, int32_t id)
{
    for (size_t i = 0; i < v->end_tokens.count; i++)
        if (v->end_tokens.ids[i] == id)
            return true;
    return false;
}

const char *moe_vocab_piece(const moe_vocab *v, int32_t id, size_t *length)
{
    bool exists = id >= 0 && id < v->size;
    *length = exists ? v->piece_starts[id + 1] - v->piece_starts[id] : 0;
    return exists ? v->pieces + v->piece_starts[id] : "";
}

const char *moe_vocab_label(const moe_vocab *v, int32_t id, size_t *length)
{
    const char *piece = moe_vocab_piece(v, id, length);
    if (*length || id < 0 || id >= v->size)
        return piece;
    *length = v->spellings[id].length;
    return v->spellings[id].bytes;
}

int32_t moe_vocab_lookup(const moe_vocab *v, const char *spelling, size_t length)
{
    return moe_table_get(&v->ids, spelling, length);
}

const char *moe_vocab_spelling(const moe_vocab *v, int32_t id, size_t *length)
{
    bool exists = id >= 0 && id < v->size;
    *length = exists ? v->spellings[id].length : 0;
    return exists ? v->spellings[id].bytes : "";
}
