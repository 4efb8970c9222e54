#include "coordinator/tokenizer/nfc.h"

#include <utf8proc.h>

/* utf8proc sorts a run of marks in quadratic time, so it gets short pieces. A piece goes on while the next character
 * could compose with it, but only up to the second size, which no language's marks reach. */
enum { PIECE_BYTES = 64, LONGEST_PIECE_BYTES = 128 };

static bool may_compose_backwards(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    bool is_hangul_vowel_or_final = character >= 0x1160 && character <= 0x11ff;
    return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_MC || is_hangul_vowel_or_final;
}

static size_t piece_bytes(const utf8proc_uint8_t *text, size_t length, bool *is_ascii)
{
    size_t end = 0;
    *is_ascii = true;
    while (end < length && end < LONGEST_PIECE_BYTES) {
        utf8proc_int32_t character;
        size_t step = utf8proc_iterate(text + end, (utf8proc_ssize_t)(length - end), &character);
        if (end >= PIECE_BYTES && !may_compose_backwards(character))
            break;
        *is_ascii &= step == 1;
        end += step;
    }
    return end;
}

static void add_composed(moe_bytes *out, const utf8proc_uint8_t *piece, size_t length)
{
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    utf8proc_int32_t characters[4 * LONGEST_PIECE_BYTES]; /* one character decomposes into four at most */
    utf8proc_ssize_t count = utf8proc_decompose(piece, (utf8proc_ssize_t)length, characters,
                                                sizeof characters / sizeof *characters, options);
    moe_bytes_add(out, characters, utf8proc_reencode(characters, count, options));
}

void moe_compose(moe_bytes *text)
{
    moe_bytes composed = {.failed = text->failed};
    for (size_t at = 0, length; at < text->length && !composed.failed; at += length) {
        const utf8proc_uint8_t *piece = (const utf8proc_uint8_t *)text->data + at;
        bool is_ascii;
        length = piece_bytes(piece, text->length - at, &is_ascii);
        if (is_ascii)
            moe_bytes_add(&composed, piece, length);
        else
            add_composed(&composed, piece, length);
    }
    moe_bytes_free(text);
    *text = composed;
}
