/* Turns any bytes into valid UTF-8, with U+FFFD for each broken sequence. */
#ifndef MOE_BASE_UTF8_H
#define MOE_BASE_UTF8_H

#include <stddef.h>

/* Room for what `length` bytes of input can become, with the bytes held back before them and a flush after them. */
#define MOE_UTF8_ROOM(length) (3 * (size_t)(length) + 3)

/* Holds back a character until its last byte arrives. Starts as {0}. */
typedef struct {
    unsigned char held[4];
    int n_held;
} moe_utf8_stream;

/* Writes the characters that `bytes` completes to `out`, which has MOE_UTF8_ROOM(length) bytes. Returns the number of
 * bytes written; adds no NUL. */
size_t moe_utf8_push(moe_utf8_stream *s, const char *bytes, size_t length, char *out);

/* Ends the stream: an unfinished character becomes U+FFFD. `out` has MOE_UTF8_ROOM(0) bytes. */
size_t moe_utf8_flush(moe_utf8_stream *s, char *out);

/* The length of the byte order mark that the text starts with, or 0. */
size_t moe_utf8_mark_bytes(const char *text, size_t length);

#endif
