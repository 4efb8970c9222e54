/* Gemma 4: SentencePiece's characters and spellings, joined by BPE's listed merges, one line at a time. */
#include "coordinator/tokenizer/scheme.h"

static moe_status load(moe_vocab *v, moe_error *err)
{
    v->bos = v->eos = v->unknown = MOE_NO_TOKEN;
    v->adds_bos = v->needs_bos = true;
    moe_spm_find_byte_tokens(v);
    return moe_bpe_load_merges(v, err);
}

static moe_status encode(moe_encoder *e, const char *text, size_t length)
{
    for (size_t start = 0, end; start < length; start = end) {
        bool is_break = text[start] == '\n';
        for (end = start; end < length && (text[end] == '\n') == is_break;)
            end++;
        int32_t whole = is_break ? moe_table_get(&e->vocab->ids, text + start, end - start) : MOE_NO_TOKEN;
        MOE_TRY(moe_unless_control(e->vocab, whole) >= 0 ? moe_tokens_push(e->out, whole, e->err)
                                                         : moe_spm_encode(e, text + start, end - start, moe_bpe_join));
    }
    return MOE_OK;
}

const moe_scheme moe_scheme_gemma4 = {"gemma4", load, encode, moe_spm_decode};
