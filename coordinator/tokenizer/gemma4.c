/* Gemma 4 and Sarvam: SentencePiece's characters and spellings, joined by BPE's listed merges, one line at a time. */
#include "coordinator/tokenizer/scheme.h"

/* Gemma 4 marks its reasoning and its calls with these. Ollama's files have them as control tokens. */
static const char *const markers[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                      "<tool_call|>", "<tool_response|>", "<|\"|>"};

static moe_status load(moe_vocab *v, moe_error *err)
{
    v->bos = v->eos = v->unknown = MOE_NO_TOKEN;
    moe_spm_find_byte_tokens(v);
    for (int byte = 0; byte < 256; byte++) /* converters that read tokenizer.json take these for normal tokens */
        if (v->byte_tokens[byte] != MOE_NO_TOKEN)
            v->types[v->byte_tokens[byte]] = MOE_TOKEN_BYTE;
    return moe_bpe_load_merges(v, err);
}

static moe_status load_gemma4(moe_vocab *v, moe_error *err)
{
    v->adds_bos = v->needs_bos = v->bpe.whole_words = true;
    moe_vocab_show(v, markers, sizeof markers / sizeof *markers);
    return load(v, err);
}

static moe_status encode(moe_encoder *e, const char *text, size_t length)
{
    for (size_t start = 0, end; start < length; start = end) {
        bool is_break = text[start] == '\n';
        for (end = start; end < length && (text[end] == '\n') == is_break;)
            end++;
        int32_t whole = is_break && e->vocab->bpe.whole_words ? moe_table_get(&e->vocab->ids, text + start, end - start)
                                                              : MOE_NO_TOKEN;
        MOE_TRY(moe_unless_control(e->vocab, whole) >= 0 ? moe_tokens_push(e->out, whole, e->err)
                                                         : moe_spm_encode(e, text + start, end - start, moe_bpe_join));
    }
    return MOE_OK;
}

const moe_scheme moe_scheme_gemma4 = {"gemma4", load_gemma4, encode, moe_spm_decode, .merges_bytes = false};
const moe_scheme moe_scheme_sarvam = {"sarvam-moe", load, encode, moe_spm_decode, .merges_bytes = false};
