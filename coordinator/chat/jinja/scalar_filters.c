/* The filters that treat their input as one value: text, numbers and JSON. */
#include "coordinator/chat/jinja/builtin.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static jj_value fall_back(jj_context *c, const jj_call *call)
{
    (void)c;
    bool is_missing = call->self.kind == JJ_UNDEFINED || (jj_truth(call->arg[1]) && !jj_truth(call->self));
    if (!is_missing)
        return call->self;
    return call->all->positional.count || call->arg[0].kind != JJ_UNDEFINED ? call->arg[0] : jj_string((jj_text){0});
}

static jj_value as_text(jj_context *c, const jj_call *call)
{
    return call->self.kind == JJ_MARKUP ? call->self : (jj_value){call->variant, .text = jj_str(c, call->self)};
}

static jj_value escape(jj_context *c, const jj_call *call)
{
    return (jj_value){JJ_MARKUP, .text = jj_escape(c, call->self)};
}

/* A string, or a number of spaces. */
static jj_text indentation(jj_context *c, jj_value width, int64_t fallback)
{
    if (jj_is_string(width))
        return width.text;
    jj_builder b = {.c = c};
    jj_put_repeated(&b, jj_ascii(c, " "), jj_int_or(c, width, fallback));
    return jj_built(&b);
}

static jj_value indent(jj_context *c, const jj_call *call)
{
    jj_text margin = indentation(c, call->arg[0], 4);
    jj_builder whole = {.c = c}, b = {.c = c};
    jj_put_text(&whole, jj_need_string(c, call->self));
    jj_put(&whole, '\n');
    jj_list lines = *jj_split_lines(c, jj_built(&whole), false).list;
    for (size_t i = 0; i < lines.count; i++) {
        if (i)
            jj_put(&b, '\n');
        if (i ? lines.items[i].text.length || jj_truth(call->arg[2]) : jj_truth(call->arg[1]))
            jj_put_text(&b, margin);
        jj_put_text(&b, lines.items[i].text);
    }
    return jj_string(jj_built(&b));
}

static jj_value shorten(jj_context *c, const jj_call *call)
{
    jj_text t = jj_need_string(c, call->self);
    jj_text end = jj_is_given(call->arg[2]) ? jj_need_string(c, call->arg[2]) : jj_ascii(c, "...");
    int64_t length = jj_int_or(c, call->arg[0], 255), leeway = jj_int_or(c, call->arg[3], 5);
    if (length < (int64_t)end.length || leeway < 0)
        jj_fail(c, "the length for 'truncate' is too small");
    if ((int64_t)t.length - leeway <= length)
        return call->self;
    t = jj_part(t, 0, length - end.length);
    ssize_t space = jj_truth(call->arg[1]) ? -1 : jj_find_last(c, t, jj_ascii(c, " "));
    return jj_calculate(c, JJ_ADD, jj_string(space < 0 ? t : jj_part(t, 0, space)), jj_string(end));
}

static jj_value wordcount(jj_context *c, const jj_call *call)
{
    jj_text t = jj_str(c, call->self);
    int64_t words = 0;
    bool in_word = false;
    jj_charge(c, t.length);
    for (size_t i = 0; i < t.length; i++) {
        bool is_letter = jj_is_alnum(jj_at(t, i)) || jj_at(t, i) == '_';
        words += is_letter && !in_word;
        in_word = is_letter;
    }
    return jj_int(words);
}

static jj_value format(jj_context *c, const jj_call *call)
{
    jj_arguments args = *call->all;
    jj_value values = args.named.keys.count ? (jj_value){JJ_DICT, .dict = &args.named}
                                            : (jj_value){JJ_TUPLE, .list = &args.positional};
    return jj_string(jj_format_percent(c, jj_str(c, call->self), values));
}

/* A number stays one; a string that spells one becomes it; all else gives none. */
static jj_value as_number(jj_context *c, jj_value v, int base)
{
    jj_need_defined(c, v);
    if (!jj_is_string(v))
        return jj_is_number(v) ? v : jj_none();
    size_t length;
    const char *text = jj_encode(c, jj_strip(c, v.text, NULL, JJ_BOTH), &length);
    char *end;
    errno = 0;
    int64_t integer = strtoll(text, &end, base);
    if (length && end == text + length && !errno)
        return jj_int(integer);
    double real = strtod(text, &end);
    return length && end == text + length && !strpbrk(text, "xX(") ? jj_float(real) : jj_none();
}

static jj_value to_int(jj_context *c, const jj_call *call)
{
    int64_t base = jj_int_or(c, call->arg[1], 10);
    jj_value v = as_number(c, call->self, base >= 2 && base <= 36 ? (int)base : 10);
    if (v.kind == JJ_NONE || (v.kind == JJ_FLOAT && !isfinite(v.real)))
        return call->arg[0].kind == JJ_UNDEFINED ? jj_int(0) : call->arg[0];
    if (v.kind == JJ_FLOAT && fabs(v.real) >= 0x1p63)
        jj_fail(c, "an integer needs more than 64 bits");
    return jj_int(v.kind == JJ_FLOAT ? (int64_t)v.real : v.integer);
}

static jj_value to_float(jj_context *c, const jj_call *call)
{
    jj_value v = as_number(c, call->self, 10);
    if (v.kind == JJ_NONE)
        return call->arg[0].kind == JJ_UNDEFINED ? jj_float(0) : call->arg[0];
    return jj_float(jj_need_number(c, v));
}

static jj_value absolute(jj_context *c, const jj_call *call)
{
    return jj_calculate(c, JJ_MULTIPLY, call->self, jj_int(signbit(jj_need_number(c, call->self)) ? -1 : 1));
}

static jj_value to_precision(jj_context *c, const jj_call *call)
{
    enum { MAX_DECIMALS = 30, DIGITS = 400 };
    double real = jj_need_number(c, call->self);
    int64_t decimals = jj_int_or(c, call->arg[0], 0);
    if (decimals < 0 || decimals > MAX_DECIMALS)
        jj_fail(c, "'round' takes 0 to %d decimals", MAX_DECIMALS);
    jj_text method = jj_str(c, call->arg[1]);
    double scale = pow(10, (double)decimals);
    if (jj_is(method, "ceil") || jj_is(method, "floor"))
        return jj_float((jj_is(method, "ceil") ? ceil(real * scale) : floor(real * scale)) / scale);
    if (jj_is_integer(call->self))
        return jj_int(call->self.integer);
    char digits[DIGITS]; /* Printing rounds the exact value, as Python does. */
    jj_charge(c, DIGITS);
    snprintf(digits, sizeof digits, "%.*f", (int)decimals, real);
    return jj_float(strtod(digits, NULL));
}

/* transformers' version, which unlike jinja2's neither sorts nor escapes HTML. */
static jj_value to_json(jj_context *c, const jj_call *call)
{
    bool is_indented = jj_is_given(call->arg[1]);
    jj_json_style style = {
        .ensure_ascii = jj_truth(call->arg[0]),
        .sort_keys = jj_truth(call->arg[3]),
        .is_indented = is_indented,
        .indent = indentation(c, call->arg[1], 0),
        .item_separator = jj_ascii(c, is_indented ? "," : ", "),
        .key_separator = jj_ascii(c, ": "),
    };
    if (jj_is_given(call->arg[2])) {
        style.item_separator = jj_need_string(c, jj_item(c, call->arg[2], jj_int(0)));
        style.key_separator = jj_need_string(c, jj_item(c, call->arg[2], jj_int(1)));
    }
    jj_builder b = {.c = c};
    jj_put_json(&b, call->self, &style);
    return jj_string(jj_built(&b));
}

const jj_builtin jj_scalar_filters[] = {
    {"tojson", to_json, 0, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", jj_builtin_strip, JJ_BOTH, {"chars"}},
    {"default", fall_back, 0, {"default_value", "boolean"}},
    {"d", fall_back, 0, {"default_value", "boolean"}},
    {"string", as_text, JJ_STRING, {0}},
    {"safe", as_text, JJ_MARKUP, {0}},
    {"escape", escape, 0, {0}},
    {"e", escape, 0, {0}},
    {"upper", jj_builtin_case, JJ_UPPER, {0}},
    {"lower", jj_builtin_case, JJ_LOWER, {0}},
    {"capitalize", jj_builtin_case, JJ_CAPITALIZE, {0}},
    {"title", jj_builtin_case, JJ_TITLE_WORDS, {0}},
    {"replace", jj_builtin_replace, 0, {"old", "new", "count"}},
    {"center", jj_builtin_pad, JJ_BOTH, {"width"}},
    {"indent", indent, 0, {"width", "first", "blank"}},
    {"truncate", shorten, 0, {"length", "killwords", "end", "leeway"}},
    {"wordcount", wordcount, 0, {0}},
    {"format", format, 0, {"*"}},
    {"int", to_int, 0, {"default", "base"}},
    {"float", to_float, 0, {"default"}},
    {"abs", absolute, 0, {0}},
    {"round", to_precision, 0, {"precision", "method"}},
    {0},
};
