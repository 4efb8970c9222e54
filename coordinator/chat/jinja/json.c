/* Values from JSON, and to it. */
#include "coordinator/chat/jinja/value.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* What a value adds to the size of the input besides its text. */
enum { VALUE_CHARS = 8 };

static jj_value string_from_json(jj_context *c, const char *bytes, size_t length, const jj_json_origin *origin)
{
    jj_char mark = origin->mark;
    for (const char *const *word = origin->keywords; word && *word; word++)
        if (strlen(*word) == length && memcmp(*word, bytes, length) == 0)
            mark = 0;
    jj_allow(c, length);
    return jj_string(jj_decode(c, bytes, length, mark));
}

jj_value jj_from_json(jj_context *c, const json_t *json, const jj_json_origin *origin)
{
    jj_value v = jj_none();
    jj_allow(c, VALUE_CHARS);
    jj_enter(c);
    if (json_is_object(json)) {
        v = jj_new(c, JJ_DICT);
        json_t *object = (json_t *)json; /* jansson iterates over no constant */
        for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
            const char *key = json_object_iter_key(at);
            jj_append(c, &v.dict->keys, string_from_json(c, key, strlen(key), origin));
            jj_append(c, &v.dict->values, jj_from_json(c, json_object_iter_value(at), origin));
        }
    } else if (json_is_array(json)) {
        v = jj_new(c, JJ_LIST);
        for (size_t i = 0; i < json_array_size(json); i++)
            jj_append(c, v.list, jj_from_json(c, json_array_get(json, i), origin));
    } else if (json_is_string(json)) {
        v = string_from_json(c, json_string_value(json), json_string_length(json), origin);
    } else if (json_is_number(json)) {
        v = json_is_real(json) ? jj_float(json_real_value(json)) : jj_int(json_integer_value(json));
    } else if (json_is_boolean(json)) {
        v = jj_bool(json_is_true(json));
    }
    jj_leave(c);
    return v;
}

static void put_string(jj_builder *b, jj_text t, bool ensure_ascii)
{
    static const char plain[] = "\"\\\n\r\t\b\f", escaped[] = "\"\\nrtbf";
    jj_put(b, '"');
    for (size_t i = 0; i < t.length; i++) {
        int32_t point = jj_at(t, i);
        const char *named = point > 0 && point < 128 ? strchr(plain, point) : NULL;
        char escape[24] = "";
        if (named)
            snprintf(escape, sizeof escape, "\\%c", escaped[named - plain]);
        else if (ensure_ascii && point > 0xffff)
            snprintf(escape, sizeof escape, "\\u%04x\\u%04x", 0xd7c0 + (point >> 10), 0xdc00 + (point & 0x3ff));
        else if (point < ' ' || (ensure_ascii && point > '~'))
            snprintf(escape, sizeof escape, "\\u%04x", point);
        if (*escape)
            jj_put_ascii(b, escape, t.chars[i] & JJ_FROM_REQUEST);
        else
            jj_put(b, t.chars[i]);
    }
    jj_put(b, '"');
}

static void put_scalar(jj_builder *b, jj_value v)
{
    if (v.kind == JJ_NONE || v.kind == JJ_BOOL)
        jj_put_ascii(b, v.kind == JJ_NONE ? "null" : v.integer ? "true" : "false", 0);
    else if (v.kind == JJ_FLOAT && !isfinite(v.real))
        jj_put_ascii(b, isnan(v.real) ? "NaN" : v.real < 0 ? "-Infinity" : "Infinity", 0);
    else if (jj_is_number(v))
        jj_put_repr(b, v);
    else
        jj_fail_type(b->c, v, "something that JSON can hold");
}

static void put_key(jj_builder *b, jj_value key, const jj_json_style *style)
{
    jj_builder spelled = {.c = b->c};
    if (!jj_is_string(key))
        put_scalar(&spelled, key);
    put_string(b, jj_is_string(key) ? key.text : jj_built(&spelled), style->ensure_ascii);
    jj_put_text(b, style->key_separator);
}

static void put_line_break(jj_builder *b, const jj_json_style *style, int level)
{
    if (style->is_indented) {
        jj_put(b, '\n');
        jj_put_repeated(b, style->indent, level);
    }
}

static void put_value(jj_builder *b, jj_value v, const jj_json_style *style, int level)
{
    if (jj_is_string(v)) {
        put_string(b, v.text, style->ensure_ascii);
        return;
    }
    bool is_object = v.kind == JJ_DICT;
    if (!is_object && !jj_is_array(v)) {
        put_scalar(b, v);
        return;
    }
    jj_list keys = jj_iterate(b->c, v), values = is_object ? v.dict->values : keys;
    if (is_object && style->sort_keys) {
        values = *jj_sort(b->c, values, keys, false).list;
        keys = *jj_sort(b->c, keys, keys, false).list;
    }
    jj_enter(b->c);
    jj_put(b, is_object ? '{' : '[');
    for (size_t i = 0; i < values.count; i++) {
        if (i)
            jj_put_text(b, style->item_separator);
        put_line_break(b, style, level + 1);
        if (is_object)
            put_key(b, keys.items[i], style);
        put_value(b, values.items[i], style, level + 1);
    }
    if (values.count)
        put_line_break(b, style, level);
    jj_put(b, is_object ? '}' : ']');
    jj_leave(b->c);
}

void jj_put_json(jj_builder *b, jj_value v, const jj_json_style *style)
{
    put_value(b, v, style, 0);
}
