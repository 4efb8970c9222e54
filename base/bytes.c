#include "base/bytes.h"

#include "base/heap.h"
#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LARGE_BYTES = 1 << 20 };

static bool make_room(moe_bytes *b, size_t more)
{
    if (!b->failed && (!b->data || b->length + more >= b->capacity)) {
        /* Spare room counts against a quota, and a large block grows without being copied. */
        size_t capacity = b->length + more + b->length / (b->length < LARGE_BYTES ? 2 : 8) + 64;
        char *grown = moe_realloc(b->data, capacity);
        b->failed = !grown;
        if (grown) {
            b->data = grown;
            b->capacity = capacity;
        }
    }
    return !b->failed;
}

void moe_bytes_add(moe_bytes *b, const void *bytes, size_t length)
{
    if (!length || !make_room(b, length))
        return;
    memcpy(b->data + b->length, bytes, length);
    b->length += length;
    b->data[b->length] = '\0';
}

void moe_bytes_puts(moe_bytes *b, const char *text)
{
    moe_bytes_add(b, text, strlen(text));
}

void moe_bytes_printf(moe_bytes *b, const char *format, ...)
{
    va_list args, again;
    va_start(args, format);
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, args);
    if (length > 0 && make_room(b, length))
        b->length += vsnprintf(b->data + b->length, length + 1, format, again);
    va_end(again);
    va_end(args);
}

void moe_bytes_escape(moe_bytes *b, const char *text, size_t length)
{
    static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
    size_t start = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char c = (unsigned char)text[i];
        if (c >= ' ' && c != '"' && c != '\\')
            continue;
        moe_bytes_add(b, text + start, i - start);
        start = i + 1;
        const char *known = c ? strchr(special, c) : NULL;
        if (known)
            moe_bytes_add(b, (char[]){'\\', letters[known - special]}, 2);
        else
            moe_bytes_printf(b, "\\u%04x", c);
    }
    moe_bytes_add(b, text + start, length - start);
}

static void add_text(moe_bytes *b, const char *text, size_t length)
{
    moe_bytes_add(b, text, length);
}

static void repair(moe_bytes *b, const char *bytes, size_t length, void (*add)(moe_bytes *, const char *, size_t))
{
    enum { STEP = 256 };
    char valid[MOE_UTF8_ROOM(STEP)];
    moe_utf8_stream stream = {0};
    for (size_t at = 0; at < length; at += STEP)
        add(b, valid, moe_utf8_push(&stream, bytes + at, length - at < STEP ? length - at : STEP, valid));
    add(b, valid, moe_utf8_flush(&stream, valid));
}

void moe_bytes_add_utf8(moe_bytes *b, const char *bytes, size_t length)
{
    repair(b, bytes, length, add_text);
}

void moe_bytes_quote(moe_bytes *b, const char *bytes, size_t length)
{
    moe_bytes_puts(b, "\"");
    repair(b, bytes, length, moe_bytes_escape);
    moe_bytes_puts(b, "\"");
}

void moe_bytes_move(moe_bytes *to, moe_bytes *from)
{
    if (to->length || to->failed) {
        moe_bytes_add(to, from->data, from->length);
        to->failed |= from->failed;
    } else {
        moe_bytes empty = *to;
        *to = *from;
        *from = empty;
    }
    moe_bytes_free(from);
}

void moe_bytes_drop(moe_bytes *b, size_t length)
{
    if (!length)
        return;
    b->length -= length;
    memmove(b->data, b->data + length, b->length + 1);
}

void moe_bytes_clear(moe_bytes *b)
{
    moe_bytes_drop(b, b->length);
}

void moe_bytes_free(moe_bytes *b)
{
    moe_free(b->data);
    *b = (moe_bytes){0};
}
