/* The inside of a vocabulary, and what a tokenization scheme provides for it. Private to this folder. */
#ifndef MOE_TOKENIZER_SCHEME_H
#define MOE_TOKENIZER_SCHEME_H

#include "base/table.h"
#include "coordinator/tokenizer/merge.h"
#include "coordinator/tokenizer/pairs.h"
#include "coordinator/tokenizer/pretokenizer.h"
#include "coordinator/tokenizer/specials.h"
#include "coordinator/tokenizer/vocab.h"

/* The values of tokenizer.ggml.token_type. */
typedef enum {
    MOE_TOKEN_UNDEFINED,
    MOE_TOKEN_NORMAL,
    MOE_TOKEN_UNKNOWN,
    MOE_TOKEN_CONTROL,
    MOE_TOKEN_USER_DEFINED,
    MOE_TOKEN_UNUSED,
    MOE_TOKEN_BYTE,
} moe_token_type;

/* The state of one call of moe_tokenize. */
typedef struct {
    const moe_vocab *vocab;
    moe_merger merger;
    moe_tokens *out;
    moe_error *err;
    int context;          /* as in moe_prompt_text */
    bool follows_special; /* the text to be encoded comes after a special token */
} moe_encoder;

typedef struct {
    const char *name; /* the value of tokenizer.ggml.model, or else of tokenizer.ggml.pre */

    /* Sets `byte_tokens`, the defaults for `bos`, `eos`, `unknown` and `adds_bos`, and the scheme's own fields. */
    moe_status (*load)(moe_vocab *v, moe_error *err);

    /* Appends the tokens of a text that is not empty and holds no special token. */
    moe_status (*encode)(moe_encoder *e, const char *text, size_t length);

    /* Writes what a normal token prints, which is never longer than its spelling, and returns the length. */
    size_t (*decode)(moe_gguf_text spelling, char *out);

    bool merges_bytes; /* it merges what tokens print, and not how they are spelled */
} moe_scheme;

extern const moe_scheme moe_scheme_spm, moe_scheme_bpe, moe_scheme_gemma4, moe_scheme_sarvam;

struct moe_vocab {
    const moe_gguf *gguf;
    const moe_scheme *scheme;
    int32_t size;
    const moe_gguf_text *spellings; /* [size] */
    moe_token_type *types;          /* [size] */
    moe_table ids;                  /* spelling to id */
    int32_t byte_tokens[256];       /* MOE_NO_TOKEN where there is none */
    int32_t bos, eos, unknown;
    bool adds_bos;
    bool needs_bos; /* whatever the file says: early Gemma 4 files wrongly say no */
    moe_tokens end_tokens, suppressed_tokens;
    moe_specials specials;
    char *pieces;         /* what the tokens print, back to back */
    size_t *piece_starts; /* [size + 1] */
    moe_byte_pairs pairs;

    struct {
        const double *scores;                    /* [size], or NULL if all are equal */
        bool adds_space;                         /* before the text, and after each special token */
        bool never_doubles_space, only_at_start; /* as the tokenizers library's Metaspace can ask */
    } spm;

    struct {
        moe_pretokenizer *pretokenizer;
        bool whole_words;             /* as in moe_patterns; for Gemma 4, only runs of line breaks are such words */
        bool composes;                /* the text, to Unicode's form NFC */
        struct moe_bpe_merge *merges; /* by priority */
        moe_table priorities;         /* pair of ids to priority */
    } bpe;
};

moe_status moe_vocab_out_of_memory(const moe_vocab *v, moe_error *err);

/* Makes the tokens with these spellings user-defined, so that they print. */
void moe_vocab_show(moe_vocab *v, const char *const *spellings, size_t count);

/* Like moe_gguf_array, for an array with one item for each token. */
moe_status moe_vocab_column(const moe_vocab *v, const char *key, moe_gguf_kind kind, const moe_gguf_value **out,
                            moe_error *err);

/* `id`, unless that is a control token, which no scheme may make of text. */
static inline int32_t moe_unless_control(const moe_vocab *v, int32_t id)
{
    return id >= 0 && v->types[id] != MOE_TOKEN_CONTROL ? id : MOE_NO_TOKEN;
}

/* The value of a spelling such as "<0x0A>", or -1 for any other. */
int moe_byte_from_spelling(moe_gguf_text spelling);

/* Call it before merging a run of text. It fails if the prompt has proved too long, or is no longer wanted. */
moe_status moe_encoder_admit(moe_encoder *e, const char *run, size_t length);

/* Appends the symbols that moe_merge left in `e->merger`. One without a token goes byte by byte. */
moe_status moe_encoder_emit(moe_encoder *e, const char *text, int32_t n_symbols);

/* What Gemma 4 borrows from the other two schemes. */

moe_status moe_bpe_load_merges(moe_vocab *v, moe_error *err);
moe_merge_rule moe_bpe_join; /* its context is the vocabulary */

/* Sets `byte_tokens` from the spellings <0xNN>. */
void moe_spm_find_byte_tokens(moe_vocab *v);

/* Replaces spaces with their mark, starts from characters, and merges them by `rule`, or by score if that is NULL. */
moe_status moe_spm_encode(moe_encoder *e, const char *text, size_t length, moe_merge_rule *rule);
size_t moe_spm_decode(moe_gguf_text spelling, char *out);

#endif
