#include "coordinator/chat/jinja/text.h"

#include <string.h>
#include <utf8proc.h>

enum { EXCERPT_CHARS = 200 };

static jj_char *extend(jj_builder *b, size_t more)
{
    if (more > b->c->max_text || b->length + more > b->c->max_text)
        jj_fail(b->c, "the template writes too much text");
    jj_charge(b->c, more);
    b->chars = jj_grow(b->c, b->chars, b->length, more, &b->capacity, sizeof *b->chars);
    b->length += more;
    return b->chars + b->length - more;
}

void jj_put(jj_builder *b, jj_char character)
{
    *extend(b, 1) = character;
}

void jj_put_text(jj_builder *b, jj_text t)
{
    if (t.length)
        memcpy(extend(b, t.length), t.chars, t.length * sizeof *t.chars);
}

void jj_put_ascii(jj_builder *b, const char *ascii, jj_char mark)
{
    for (jj_char *out = extend(b, strlen(ascii)); *ascii; ascii++)
        *out++ = (unsigned char)*ascii | mark;
}

void jj_put_repeated(jj_builder *b, jj_text t, int64_t times)
{
    for (; t.length && times > 0; times--)
        jj_put_text(b, t);
}

jj_text jj_decode(jj_context *c, const char *bytes, size_t length, jj_char mark)
{
    jj_charge(c, length);
    jj_char *chars = jj_alloc(c, length, sizeof *chars);
    size_t count = 0;
    for (size_t at = 0; at < length;) {
        int32_t point;
        ssize_t step = utf8proc_iterate((const uint8_t *)bytes + at, (ssize_t)(length - at), &point);
        if (step < 1) {
            for (size_t i = 0; i < at; i++)
                c->line += bytes[i] == '\n';
            jj_fail(c, "the text is not UTF-8");
        }
        chars[count++] = point | mark;
        at += step;
    }
    return (jj_text){chars, count};
}

jj_text jj_ascii(jj_context *c, const char *ascii)
{
    return jj_decode(c, ascii, strlen(ascii), 0);
}

size_t jj_encode_char(jj_char character, char *out)
{
    int32_t point = (int32_t)(character & ~JJ_FROM_REQUEST);
    return utf8proc_encode_char(utf8proc_codepoint_valid(point) ? point : 0xfffd, (uint8_t *)out);
}

const char *jj_encode(jj_context *c, jj_text t, size_t *length)
{
    char *bytes = jj_alloc(c, t.length + 1, 4), *end = bytes;
    for (size_t i = 0; i < t.length; i++)
        end += jj_encode_char(t.chars[i], end);
    if (length)
        *length = end - bytes;
    return bytes;
}

const char *jj_excerpt(jj_context *c, jj_text t)
{
    return jj_encode(c, jj_part(t, 0, t.length < EXCERPT_CHARS ? t.length : EXCERPT_CHARS), NULL);
}

jj_char jj_mark_of(jj_text t)
{
    jj_char all = 0;
    for (size_t i = 0; i < t.length; i++)
        all |= t.chars[i];
    return all & JJ_FROM_REQUEST;
}

bool jj_has_at(jj_text t, size_t index, const char *ascii)
{
    for (; *ascii; ascii++)
        if (jj_at(t, index++) != *ascii)
            return false;
    return true;
}

bool jj_is(jj_text t, const char *ascii)
{
    return jj_has_at(t, 0, ascii) && t.length == strlen(ascii);
}

int jj_text_compare(jj_context *c, jj_text a, jj_text b)
{
    size_t i = 0;
    while (i < a.length && jj_at(a, i) == jj_at(b, i))
        i++;
    jj_charge(c, i + 1);
    return jj_at(a, i) - jj_at(b, i);
}

bool jj_text_equal(jj_context *c, jj_text a, jj_text b)
{
    return a.length == b.length && jj_text_compare(c, a, b) == 0;
}

ssize_t jj_find(jj_context *c, jj_text t, jj_text needle, size_t start)
{
    for (size_t at = start; at + needle.length <= t.length; at++)
        if (jj_text_equal(c, jj_part(t, at, at + needle.length), needle))
            return (ssize_t)at;
    return -1;
}

ssize_t jj_find_last(jj_context *c, jj_text t, jj_text needle)
{
    for (ssize_t at = (ssize_t)t.length - (ssize_t)needle.length; at >= 0; at--)
        if (jj_text_equal(c, jj_part(t, at, at + needle.length), needle))
            return at;
    return -1;
}

static bool is_stripped(jj_context *c, jj_text t, size_t index, const jj_text *set)
{
    jj_charge(c, 1);
    return set ? jj_find(c, *set, jj_part(t, index, index + 1), 0) >= 0 : jj_is_space(jj_at(t, index));
}

jj_text jj_strip(jj_context *c, jj_text t, const jj_text *set, jj_sides sides)
{
    size_t start = 0, end = t.length;
    while ((sides & JJ_LEFT) && start < end && is_stripped(c, t, start, set))
        start++;
    while ((sides & JJ_RIGHT) && start < end && is_stripped(c, t, end - 1, set))
        end--;
    return jj_part(t, start, end);
}
