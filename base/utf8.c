#include "base/utf8.h"

#include <stdbool.h>
#include <string.h>

static const unsigned char replacement[] = {0xef, 0xbf, 0xbd};

/* The length of the character that `lead` starts, or 0 if none starts so. */
static int character_length(unsigned char lead)
{
    return lead < 0x80 ? 1 : lead < 0xc2 ? 0 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : lead < 0xf5 ? 4 : 0;
}

/* The narrower ranges for a second byte rule out overlong forms, surrogates and all above U+10FFFF. */
static bool continues(const moe_utf8_stream *s, unsigned char byte)
{
    unsigned char lead = s->n_held == 1 ? s->held[0] : 0;
    unsigned char lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned char highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    return byte >= lowest && byte <= highest;
}

size_t moe_utf8_flush(moe_utf8_stream *s, char *out)
{
    if (s->n_held == 0)
        return 0;
    s->n_held = 0;
    memcpy(out, replacement, sizeof replacement);
    return sizeof replacement;
}

size_t moe_utf8_push(moe_utf8_stream *s, const char *bytes, size_t length, char *out)
{
    size_t written = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (!continues(s, byte))
            written += moe_utf8_flush(s, out + written);
        s->held[s->n_held++] = byte;

        int wanted = character_length(s->held[0]);
        if (wanted == 0) {
            written += moe_utf8_flush(s, out + written);
        } else if (wanted == s->n_held) {
            memcpy(out + written, s->held, wanted);
            written += wanted;
            s->n_held = 0;
        }
    }
    return written;
}

size_t moe_utf8_mark_bytes(const char *text, size_t length)
{
    return length >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}
