/* Byte-level BPE: cut the text into words, start each from its bytes, and apply the merges in their listed order. */
#include "coordinator/tokenizer/nfc.h"
#include "coordinator/tokenizer/scheme.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Longer words skip the look-up of whole words, and are merged. */
enum { MAX_WHOLE_WORD_BYTES = 1024 };

typedef struct moe_bpe_merge {
    int32_t pair[2];
    int32_t result;
} merge;

/* Spellings hold one character for each byte. Printable Latin-1 stands for itself; the other bytes, 0x00-0x20,
 * 0x7f-0xa0 and 0xad, take U+0100 and up in that order. */
static int32_t character_of(unsigned char byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

/* -1 if the character stands for no byte. */
static int byte_of(int32_t character)
{
    int32_t byte = character < 0x100   ? character
                   : character < 0x121 ? character - 0x100
                   : character < 0x143 ? character - 0x121 + 0x7f
                                       : 0xad;
    return character_of((unsigned char)byte) == character ? byte : -1;
}

/* The token that consists of exactly these bytes. */
static int32_t find_word(const moe_vocab *v, const char *word, size_t length)
{
    if (length > MAX_WHOLE_WORD_BYTES)
        return MOE_NO_TOKEN;
    utf8proc_uint8_t spelling[2 * MAX_WHOLE_WORD_BYTES], *end = spelling;
    for (size_t i = 0; i < length; i++)
        end += utf8proc_encode_char(character_of((unsigned char)word[i]), end);
    return moe_table_get(&v->ids, spelling, end - spelling);
}

/* Looks up "LEFT RIGHT". `scratch` has room for it. False if it lacks that form. */
static bool parse_merge(const moe_vocab *v, moe_gguf_text text, char *scratch, merge *out)
{
    const char *space = text.length > 1 ? memchr(text.bytes + 1, ' ', text.length - 1) : NULL;
    if (!space)
        return false;
    size_t left = space - text.bytes, right = text.length - left - 1;
    memcpy(mempcpy(scratch, text.bytes, left), space + 1, right);
    out->pair[0] = moe_table_get(&v->ids, scratch, left);
    out->pair[1] = moe_table_get(&v->ids, scratch + left, right);
    out->result = moe_table_get(&v->ids, scratch, left + right);
    return true;
}

static moe_status index_merges(moe_vocab *v, const moe_gguf_value *list, char *scratch, moe_error *err)
{
    /* Backwards, so that a pair listed twice keeps its first priority. */
    for (size_t priority = list->count; priority-- > 0;) {
        merge *m = &v->bpe.merges[priority];
        if (!parse_merge(v, list->strings[priority], scratch, m))
            return moe_fail(err, MOE_EINPUT, "%s: %s: item %zu is not two tokens with a space between them",
                            v->gguf->path, list->key, priority);
        if (m->pair[0] >= 0 && m->pair[1] >= 0 && m->result >= 0)
            moe_table_put(&v->bpe.priorities, m->pair, sizeof m->pair, (int32_t)priority);
    }
    return MOE_OK;
}

moe_status moe_bpe_load_merges(moe_vocab *v, moe_error *err)
{
    const moe_gguf_value *list = NULL;
    MOE_TRY(moe_gguf_array(v->gguf, "tokenizer.ggml.merges", MOE_GGUF_STRING, &list, err));
    if (!list || list->count == 0)
        return moe_fail(err, MOE_EINPUT, "%s: tokenizer.ggml.merges is missing or empty", v->gguf->path);

    size_t longest = 1;
    for (size_t i = 0; i < list->count; i++)
        if (list->strings[i].length > longest)
            longest = list->strings[i].length;
    char *scratch = malloc(longest);
    v->bpe.merges = malloc(list->count * sizeof *v->bpe.merges);
    bool have_memory = scratch && v->bpe.merges && moe_table_init(&v->bpe.priorities, list->count);
    moe_status st = have_memory ? index_merges(v, list, scratch, err) : moe_vocab_out_of_memory(v, err);
    free(scratch);
    return st;
}

static moe_status load(moe_vocab *v, moe_error *err)
{
    const char *name = "default";
    MOE_TRY(moe_gguf_string(v->gguf, "tokenizer.ggml.pre", &name, err));
    const char *architecture = "";
    MOE_TRY(moe_gguf_string(v->gguf, "general.architecture", &architecture, err));
    if (strcmp(architecture, "gptoss") == 0 && strcmp(name, "default") == 0)
        name = "gpt-4o"; /* Ollama keeps the pattern in its code, not in the file. */
    const moe_patterns *patterns = moe_patterns_find(name);
    if (!patterns)
        return moe_fail(err, MOE_EINPUT, "%s: pre-tokenizer '%.64s' (tokenizer.ggml.pre) is not supported",
                        v->gguf->path, name);

    v->bos = v->eos = v->unknown = MOE_NO_TOKEN;
    v->adds_bos = patterns->adds_bos;
    v->bpe.whole_words = patterns->whole_words;
    for (int byte = 0; byte < 256; byte++)
        v->byte_tokens[byte] = find_word(v, &(char){(char)byte}, 1);
    MOE_TRY(moe_bpe_load_merges(v, err));
    return moe_pretokenizer_open(patterns, &v->bpe.pretokenizer, err);
}

int32_t moe_bpe_join(const void *context, const moe_symbol *left, const moe_symbol *right, float *cost)
{
    const moe_vocab *v = context;
    int32_t pair[2] = {left->id, right->id};
    int32_t priority = moe_table_get(&v->bpe.priorities, pair, sizeof pair);
    *cost = (float)priority;
    return priority >= 0 ? moe_unless_control(v, v->bpe.merges[priority].result) : MOE_NO_TOKEN;
}

static moe_status encode_word(void *context, const char *word, size_t length)
{
    moe_encoder *e = context;
    const moe_vocab *v = e->vocab;
    MOE_TRY(moe_encoder_admit(e, word, length));
    int32_t whole = v->bpe.whole_words ? moe_unless_control(v, find_word(v, word, length)) : MOE_NO_TOKEN;
    if (whole != MOE_NO_TOKEN)
        return moe_tokens_push(e->out, whole, e->err);

    MOE_TRY(moe_merger_reserve(&e->merger, length, e->err));
    int32_t n_symbols = (int32_t)length;
    for (int32_t i = 0; i < n_symbols; i++)
        e->merger.symbols[i] = (moe_symbol){.start = i, .length = 1, .id = v->byte_tokens[(unsigned char)word[i]]};
    moe_merge(&e->merger, n_symbols, moe_bpe_join, v);
    return moe_encoder_emit(e, word, n_symbols);
}

static moe_status encode(moe_encoder *e, const char *text, size_t length)
{
    const moe_vocab *v = e->vocab;
    moe_bytes valid = {0};
    moe_bytes_add_utf8(&valid, text, length);
    if (v->bpe.composes)
        moe_compose(&valid);
    moe_status st = valid.failed
                        ? moe_vocab_out_of_memory(v, e->err)
                        : moe_pretokenize(v->bpe.pretokenizer, valid.data, valid.length, encode_word, e, e->err);
    moe_bytes_free(&valid);
    return st;
}

static size_t decode(moe_gguf_text spelling, char *out)
{
    size_t length = 0;
    for (size_t at = 0; at < spelling.length;) {
        utf8proc_int32_t character;
        utf8proc_ssize_t step = utf8proc_iterate((const utf8proc_uint8_t *)spelling.bytes + at,
                                                 (utf8proc_ssize_t)(spelling.length - at), &character);
        /* What stands for no byte is copied as it is. */
        int byte = step > 0 ? byte_of(character) : -1;
        out[length++] = byte >= 0 ? (char)byte : spelling.bytes[at];
        at += byte >= 0 ? step : 1;
    }
    return length;
}

const moe_scheme moe_scheme_bpe = {"gpt2", load, encode, decode, .merges_bytes = true};
