/* Values as Python's str and repr write them. */
#include "coordinator/chat/jinja/value.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FLOAT_WORK = 256 * JJ_STEP };

/* The fewest digits that read back as the same number. */
static void put_float(jj_builder *b, double real)
{
    if (!isfinite(real)) {
        jj_put_ascii(b, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf", 0);
        return;
    }
    jj_charge(b->c, FLOAT_WORK);
    char digits[48];
    int decimals = -1;
    do
        snprintf(digits, sizeof digits, "%.*e", ++decimals, real);
    while (strtod(digits, NULL) != real);
    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(digits, sizeof digits, "%.*f", decimals > exponent ? decimals - exponent : 1, real);
    jj_put_ascii(b, digits, 0);
}

static bool holds(jj_text t, int32_t point)
{
    for (size_t i = 0; i < t.length; i++)
        if (jj_at(t, i) == point)
            return true;
    return false;
}

static void put_quoted(jj_builder *b, jj_text t)
{
    char quote = holds(t, '\'') && !holds(t, '"') ? '"' : '\'';
    jj_put(b, quote);
    for (size_t i = 0; i < t.length; i++) {
        int32_t point = jj_at(t, i);
        char escape[12] = "";
        if (point == quote || point == '\\')
            snprintf(escape, sizeof escape, "\\%c", point);
        else if (point == '\n' || point == '\r' || point == '\t')
            snprintf(escape, sizeof escape, "\\%c", point == '\n' ? 'n' : point == '\r' ? 'r' : 't');
        else if (!jj_is_printable(point))
            snprintf(escape, sizeof escape, point < 0x100 ? "\\x%02x" : point < 0x10000 ? "\\u%04x" : "\\U%08x", point);
        if (*escape)
            jj_put_ascii(b, escape, t.chars[i] & JJ_FROM_REQUEST);
        else
            jj_put(b, t.chars[i]);
    }
    jj_put(b, quote);
}

/* `keys` is NULL for a list. */
static void put_items(jj_builder *b, const char *open, const jj_list *keys, const jj_list *values, const char *close)
{
    jj_put_ascii(b, open, 0);
    for (size_t i = 0; i < values->count; i++) {
        jj_put_ascii(b, i ? ", " : "", 0);
        if (keys) {
            jj_put_repr(b, keys->items[i]);
            jj_put_ascii(b, ": ", 0);
        }
        jj_put_repr(b, values->items[i]);
    }
    jj_put_ascii(b, close, 0);
}

void jj_put_repr(jj_builder *b, jj_value v)
{
    char word[32];
    jj_enter(b->c);
    switch (v.kind) {
    case JJ_UNDEFINED:
    case JJ_NONE:
        jj_put_ascii(b, v.kind == JJ_NONE ? "None" : "Undefined", 0);
        break;
    case JJ_BOOL:
        jj_put_ascii(b, v.integer ? "True" : "False", 0);
        break;
    case JJ_INT:
        snprintf(word, sizeof word, "%" PRId64, v.integer);
        jj_put_ascii(b, word, 0);
        break;
    case JJ_FLOAT:
        put_float(b, v.real);
        break;
    case JJ_STRING:
    case JJ_MARKUP:
        put_quoted(b, v.text);
        break;
    case JJ_LIST:
        put_items(b, "[", NULL, v.list, "]");
        break;
    case JJ_TUPLE:
        put_items(b, "(", NULL, v.list, v.list->count == 1 ? ",)" : ")");
        break;
    case JJ_DICT:
        put_items(b, "{", &v.dict->keys, &v.dict->values, "}");
        break;
    case JJ_NAMESPACE:
        put_items(b, "<Namespace {", &v.dict->keys, &v.dict->values, "}>");
        break;
    default: /* Python would print an address, which no prompt wants. */
        snprintf(word, sizeof word, "<%s>", jj_type_name(v));
        jj_put_ascii(b, word, 0);
    }
    jj_leave(b->c);
}

jj_text jj_str(jj_context *c, jj_value v)
{
    if (jj_is_string(v))
        return v.text;
    c->printed_none |= v.kind == JJ_NONE;
    jj_builder b = {.c = c};
    if (v.kind != JJ_UNDEFINED)
        jj_put_repr(&b, v);
    return jj_built(&b);
}

jj_text jj_escape(jj_context *c, jj_value v)
{
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    jj_text t = jj_str(c, v);
    if (v.kind == JJ_MARKUP)
        return t;
    jj_builder b = {.c = c};
    for (size_t i = 0; i < t.length; i++) {
        int32_t point = jj_at(t, i);
        if (point <= '>' && entities[point])
            jj_put_ascii(&b, entities[point], t.chars[i] & JJ_FROM_REQUEST);
        else
            jj_put(&b, t.chars[i]);
    }
    return jj_built(&b);
}
