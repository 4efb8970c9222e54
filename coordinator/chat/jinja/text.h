/* Strings as Python sees them: arrays of code points. They never change, so slices share their characters. */
#ifndef MOE_CHAT_JINJA_TEXT_H
#define MOE_CHAT_JINJA_TEXT_H

#include "coordinator/chat/jinja/context.h"

#include <sys/types.h>

/* A code point, with a high bit that marks text from the request. Copying keeps the mark; comparing ignores it. */
typedef uint32_t jj_char;

enum { JJ_FROM_REQUEST = 1 << 30 };

typedef struct {
    const jj_char *chars; /* may be NULL if the text is empty */
    size_t length;
} jj_text;

/* Starts as {c}. Text taken from it stays valid while it grows. */
typedef struct {
    jj_context *c;
    jj_char *chars;
    size_t length, capacity;
} jj_builder;

typedef enum { JJ_LEFT = 1, JJ_RIGHT = 2, JJ_BOTH = 3 } jj_sides;

/* The code point at `index`, or -1 past the end. */
static inline int32_t jj_at(jj_text t, size_t index)
{
    return index < t.length ? (int32_t)(t.chars[index] & ~JJ_FROM_REQUEST) : -1;
}

static inline jj_text jj_part(jj_text t, size_t start, size_t end)
{
    return (jj_text){start < end ? t.chars + start : NULL, start < end ? end - start : 0};
}

static inline jj_text jj_built(const jj_builder *b)
{
    return (jj_text){b->chars, b->length};
}

void jj_put(jj_builder *b, jj_char character);
void jj_put_text(jj_builder *b, jj_text t);
void jj_put_ascii(jj_builder *b, const char *ascii, jj_char mark);
void jj_put_repeated(jj_builder *b, jj_text t, int64_t times);

/* Fails unless the bytes are UTF-8. */
jj_text jj_decode(jj_context *c, const char *bytes, size_t length, jj_char mark);
jj_text jj_ascii(jj_context *c, const char *ascii);

/* Writes 1 to 4 bytes and returns how many. A surrogate becomes U+FFFD. */
size_t jj_encode_char(jj_char character, char *out);

/* UTF-8 with a NUL after it. `length` may be NULL. */
const char *jj_encode(jj_context *c, jj_text t, size_t *length);

/* For messages: UTF-8 of no more than the first few characters. */
const char *jj_excerpt(jj_context *c, jj_text t);

/* JJ_FROM_REQUEST if any character has it, else 0. */
jj_char jj_mark_of(jj_text t);

bool jj_has_at(jj_text t, size_t index, const char *ascii);
bool jj_is(jj_text t, const char *ascii);
int jj_text_compare(jj_context *c, jj_text a, jj_text b);
bool jj_text_equal(jj_context *c, jj_text a, jj_text b);

/* The index of the first match from `start` on, or of the last match; -1 if there is none. */
ssize_t jj_find(jj_context *c, jj_text t, jj_text needle, size_t start);
ssize_t jj_find_last(jj_context *c, jj_text t, jj_text needle);

/* Strips the characters of `set`, or white space if it is NULL. */
jj_text jj_strip(jj_context *c, jj_text t, const jj_text *set, jj_sides sides);

/* Classes of code points, as Python has them. All are false for -1. */
bool jj_is_space(int32_t point);
bool jj_is_alpha(int32_t point);
bool jj_is_digit(int32_t point);
bool jj_is_alnum(int32_t point);
bool jj_is_upper(int32_t point);
bool jj_is_lower(int32_t point);
bool jj_is_printable(int32_t point);

typedef enum {
    JJ_UPPER,
    JJ_LOWER,
    JJ_CAPITALIZE,
    JJ_TITLE,       /* str.title: a word starts after anything that has no case */
    JJ_TITLE_WORDS, /* the filter: a word starts after a space, a hyphen or an opening bracket */
} jj_case;

jj_text jj_change_case(jj_context *c, jj_text t, jj_case to);

#endif
