/* A growing run of bytes. Once an allocation fails it takes no more, so callers check `failed` once, at the end. */
#ifndef MOE_BASE_BYTES_H
#define MOE_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. */
typedef struct {
    char *data; /* NULL until something is added; from then on a NUL follows the bytes */
    size_t length, capacity;
    bool failed;
} moe_bytes;

/* Never NULL. */
static inline const char *moe_bytes_text(const moe_bytes *b)
{
    return b->data ? b->data : "";
}

void moe_bytes_add(moe_bytes *b, const void *bytes, size_t length);
void moe_bytes_puts(moe_bytes *b, const char *text);
void moe_bytes_printf(moe_bytes *b, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Adds any bytes, with U+FFFD where they are not UTF-8. */
void moe_bytes_add_utf8(moe_bytes *b, const char *bytes, size_t length);

/* Adds valid UTF-8 as the inside of a JSON string. */
void moe_bytes_escape(moe_bytes *b, const char *text, size_t length);

/* Adds any bytes as a JSON string, with U+FFFD where they are not UTF-8. */
void moe_bytes_quote(moe_bytes *b, const char *bytes, size_t length);

/* Adds all of `from`, without a copy if `to` is empty, and leaves it {0}. */
void moe_bytes_move(moe_bytes *to, moe_bytes *from);

/* Removes the first `length` bytes. */
void moe_bytes_drop(moe_bytes *b, size_t length);

/* Removes all bytes, but keeps the memory and `failed`. */
void moe_bytes_clear(moe_bytes *b);

/* Leaves {0}. */
void moe_bytes_free(moe_bytes *b);

#endif
