/* The methods of Python's str. */
#include "coordinator/chat/jinja/builtin.h"

jj_value jj_builtin_case(jj_context *c, const jj_call *call)
{
    return jj_string(jj_change_case(c, jj_str(c, call->self), call->variant));
}

jj_value jj_builtin_is_case(jj_context *c, const jj_call *call)
{
    jj_text t = jj_str(c, call->self);
    bool upper = false, lower = false;
    jj_charge(c, t.length);
    for (size_t i = 0; i < t.length; i++) {
        upper |= jj_is_upper(jj_at(t, i));
        lower |= jj_is_lower(jj_at(t, i));
    }
    return jj_bool(upper != lower && upper == (call->variant == JJ_UPPER));
}

jj_value jj_builtin_strip(jj_context *c, const jj_call *call)
{
    bool has_set = jj_is_given(call->arg[0]);
    jj_text set = has_set ? jj_need_string(c, call->arg[0]) : (jj_text){0};
    jj_text stripped = jj_strip(c, jj_str(c, call->self), has_set ? &set : NULL, call->variant);
    return (jj_value){call->self.kind == JJ_MARKUP ? JJ_MARKUP : JJ_STRING, .text = stripped};
}

jj_value jj_builtin_pad(jj_context *c, const jj_call *call)
{
    jj_text t = jj_str(c, call->self);
    jj_text fill = jj_is_given(call->arg[1]) ? jj_need_string(c, call->arg[1]) : jj_ascii(c, " ");
    int64_t width = jj_int_or(c, call->arg[0], 80), padding = width > (int64_t)t.length ? width - (int64_t)t.length : 0;
    int64_t before = call->variant == JJ_BOTH   ? padding / 2 + (padding & width & 1)
                     : call->variant == JJ_LEFT ? padding
                                                : 0;
    jj_builder b = {.c = c};
    jj_put_repeated(&b, fill, before);
    jj_put_text(&b, t);
    jj_put_repeated(&b, fill, padding - before);
    return jj_string(jj_built(&b));
}

jj_value jj_builtin_replace(jj_context *c, const jj_call *call)
{
    jj_text t = jj_str(c, call->self), old = jj_str(c, call->arg[0]), new = jj_str(c, call->arg[1]);
    jj_builder b = {.c = c};
    size_t copied = 0, from = 0;
    for (uint64_t left = jj_int_or(c, call->arg[2], -1); left > 0; left--) {
        ssize_t at = jj_find(c, t, old, from);
        if (at < 0)
            break;
        jj_put_text(&b, jj_part(t, copied, at));
        jj_put_text(&b, new);
        copied = at + old.length;
        from = copied + (old.length == 0);
    }
    jj_put_text(&b, jj_part(t, copied, t.length));
    return jj_string(jj_built(&b));
}

jj_value jj_join(jj_context *c, jj_list items, jj_text separator)
{
    jj_builder b = {.c = c};
    jj_charge(c, items.count);
    for (size_t i = 0; i < items.count; i++) {
        if (i)
            jj_put_text(&b, separator);
        jj_put_text(&b, jj_str(c, items.items[i]));
    }
    return jj_string(jj_built(&b));
}

static jj_value join(jj_context *c, const jj_call *call)
{
    jj_list items = jj_iterate(c, call->arg[0]);
    for (size_t i = 0; i < items.count; i++)
        jj_need_string(c, items.items[i]);
    return jj_join(c, items, call->self.text);
}

static bool ends_line(int32_t point)
{
    return (point >= '\n' && point <= '\r') || (point >= 0x1c && point <= 0x1e) || point == 0x85 || point == 0x2028 ||
           point == 0x2029;
}

jj_value jj_split_lines(jj_context *c, jj_text t, bool keep_ends)
{
    jj_value lines = jj_new(c, JJ_LIST);
    jj_charge(c, t.length);
    for (size_t start = 0, next; start < t.length; start = next) {
        size_t end = start;
        while (end < t.length && !ends_line(jj_at(t, end)))
            end++;
        next = end + (end < t.length) + jj_has_at(t, end, "\r\n");
        jj_append(c, lines.list, jj_string(jj_part(t, start, keep_ends ? next : end)));
    }
    return lines;
}

static jj_value splitlines(jj_context *c, const jj_call *call)
{
    return jj_split_lines(c, call->self.text, jj_truth(call->arg[0]));
}

/* Where the separator nearest to `side` starts, or -1. Without a separator, any white space is one. */
static ssize_t find_separator(jj_context *c, jj_text t, const jj_text *separator, jj_sides side)
{
    if (separator)
        return side == JJ_LEFT ? jj_find(c, t, *separator, 0) : jj_find_last(c, t, *separator);
    for (size_t i = 0; i < t.length; i++) {
        size_t at = side == JJ_LEFT ? i : t.length - 1 - i;
        jj_charge(c, 1);
        if (jj_is_space(jj_at(t, at)))
            return (ssize_t)at;
    }
    return -1;
}

static jj_text need_separator(jj_context *c, jj_value v)
{
    if (jj_need_string(c, v).length == 0)
        jj_fail(c, "the separator is empty");
    return v.text;
}

static jj_value split(jj_context *c, const jj_call *call)
{
    jj_sides side = call->variant;
    bool on_spaces = !jj_is_given(call->arg[0]);
    jj_text rest = call->self.text, separator = on_spaces ? (jj_text){0} : need_separator(c, call->arg[0]);
    jj_value parts = jj_new(c, JJ_LIST);
    for (uint64_t left = jj_int_or(c, call->arg[1], -1);; left--) {
        rest = on_spaces ? jj_strip(c, rest, NULL, side) : rest;
        ssize_t at = left ? find_separator(c, rest, on_spaces ? NULL : &separator, side) : -1;
        if (at < 0)
            break;
        jj_text before = jj_part(rest, 0, at),
                after = jj_part(rest, at + (on_spaces ? 1 : separator.length), rest.length);
        jj_append(c, parts.list, jj_string(side == JJ_LEFT ? before : after));
        rest = side == JJ_LEFT ? after : before;
    }
    if (rest.length || !on_spaces)
        jj_append(c, parts.list, jj_string(rest));
    return side == JJ_LEFT ? parts : jj_slice(c, parts, jj_none(), jj_none(), jj_int(-1));
}

static jj_value partition(jj_context *c, const jj_call *call)
{
    jj_text t = call->self.text, separator = need_separator(c, call->arg[0]);
    ssize_t at = find_separator(c, t, &separator, call->variant);
    size_t start = at >= 0 ? (size_t)at : call->variant == JJ_LEFT ? t.length : 0;
    size_t end = start + (at >= 0 ? separator.length : 0);
    jj_value parts = jj_pair(c, jj_string(jj_part(t, 0, start)), jj_string(jj_part(t, start, end)));
    jj_append(c, parts.list, jj_string(jj_part(t, end, t.length)));
    return parts;
}

/* The part of the string between the optional second and third arguments. */
static jj_text window(jj_context *c, const jj_call *call)
{
    jj_value start = jj_int(jj_int_or(c, call->arg[1], 0)), end = jj_int(jj_int_or(c, call->arg[2], INT64_MAX));
    return jj_slice(c, call->self, start, end, jj_none()).text;
}

static bool has_affix(jj_context *c, jj_text t, jj_text affix, jj_sides side)
{
    size_t start = side == JJ_LEFT ? 0 : t.length - affix.length;
    return affix.length <= t.length && jj_text_equal(c, jj_part(t, start, start + affix.length), affix);
}

static jj_value has_any_affix(jj_context *c, const jj_call *call)
{
    jj_value wanted = call->arg[0];
    jj_list affixes = wanted.kind == JJ_TUPLE ? *wanted.list : (jj_list){&wanted, 1, 1};
    jj_text t = window(c, call);
    jj_charge(c, affixes.count);
    for (size_t i = 0; i < affixes.count; i++)
        if (has_affix(c, t, jj_need_string(c, affixes.items[i]), call->variant))
            return jj_bool(true);
    return jj_bool(false);
}

static jj_value remove_affix(jj_context *c, const jj_call *call)
{
    jj_text t = call->self.text, affix = jj_need_string(c, call->arg[0]);
    size_t cut = has_affix(c, t, affix, call->variant) ? affix.length : 0;
    return jj_string(call->variant == JJ_LEFT ? jj_part(t, cut, t.length) : jj_part(t, 0, t.length - cut));
}

static jj_value find(jj_context *c, const jj_call *call)
{
    jj_text needle = jj_need_string(c, call->arg[0]);
    ssize_t at = find_separator(c, window(c, call), &needle, call->variant);
    jj_value skipped = jj_slice(c, call->self, jj_none(), jj_int(jj_int_or(c, call->arg[1], 0)), jj_none());
    return jj_int(at < 0 ? -1 : at + (ssize_t)skipped.text.length);
}

static jj_value find_or_fail(jj_context *c, const jj_call *call)
{
    jj_value at = find(c, call);
    if (at.integer < 0)
        jj_fail(c, "'%s' is not in the string", jj_excerpt(c, call->arg[0].text));
    return at;
}

static jj_value count(jj_context *c, const jj_call *call)
{
    jj_text t = window(c, call), needle = jj_need_string(c, call->arg[0]);
    int64_t found = 0;
    for (ssize_t at = 0; (at = jj_find(c, t, needle, at)) >= 0; at += needle.length ? (ssize_t)needle.length : 1)
        found++;
    return jj_int(found);
}

enum { SPACES, LETTERS, DIGITS, LETTERS_OR_NUMBERS };

static jj_value consists_of(jj_context *c, const jj_call *call)
{
    static bool (*const classes[])(int32_t) = {
        [SPACES] = jj_is_space, [LETTERS] = jj_is_alpha, [DIGITS] = jj_is_digit, [LETTERS_OR_NUMBERS] = jj_is_alnum};
    size_t length = 0;
    while (classes[call->variant](jj_at(call->self.text, length)))
        length++;
    jj_charge(c, length);
    return jj_bool(length > 0 && length == call->self.text.length);
}

static jj_value zfill(jj_context *c, const jj_call *call)
{
    jj_text t = call->self.text;
    size_t signs = jj_at(t, 0) == '-' || jj_at(t, 0) == '+';
    int64_t width = jj_need_int(c, call->arg[0]);
    jj_builder b = {.c = c};
    jj_put_text(&b, jj_part(t, 0, signs));
    jj_put_repeated(&b, jj_ascii(c, "0"), width > 0 ? width - (int64_t)t.length : 0);
    jj_put_text(&b, jj_part(t, signs, t.length));
    return jj_string(jj_built(&b));
}

static jj_value format(jj_context *c, const jj_call *call)
{
    return jj_string(jj_format_braces(c, call->self.text, call->all->positional, &call->all->named));
}

const jj_builtin jj_string_methods[] = {
    {"strip", jj_builtin_strip, JJ_BOTH, {"chars"}},
    {"lstrip", jj_builtin_strip, JJ_LEFT, {"chars"}},
    {"rstrip", jj_builtin_strip, JJ_RIGHT, {"chars"}},
    {"split", split, JJ_LEFT, {"sep", "maxsplit"}},
    {"rsplit", split, JJ_RIGHT, {"sep", "maxsplit"}},
    {"splitlines", splitlines, 0, {"keepends"}},
    {"partition", partition, JJ_LEFT, {"sep"}},
    {"rpartition", partition, JJ_RIGHT, {"sep"}},
    {"startswith", has_any_affix, JJ_LEFT, {"prefix", "start", "end"}},
    {"endswith", has_any_affix, JJ_RIGHT, {"suffix", "start", "end"}},
    {"removeprefix", remove_affix, JJ_LEFT, {"prefix"}},
    {"removesuffix", remove_affix, JJ_RIGHT, {"suffix"}},
    {"find", find, JJ_LEFT, {"sub", "start", "end"}},
    {"rfind", find, JJ_RIGHT, {"sub", "start", "end"}},
    {"index", find_or_fail, JJ_LEFT, {"sub", "start", "end"}},
    {"rindex", find_or_fail, JJ_RIGHT, {"sub", "start", "end"}},
    {"count", count, 0, {"sub", "start", "end"}},
    {"replace", jj_builtin_replace, 0, {"old", "new", "count"}},
    {"join", join, 0, {"iterable"}},
    {"format", format, 0, {"*"}},
    {"upper", jj_builtin_case, JJ_UPPER, {0}},
    {"lower", jj_builtin_case, JJ_LOWER, {0}},
    {"capitalize", jj_builtin_case, JJ_CAPITALIZE, {0}},
    {"title", jj_builtin_case, JJ_TITLE, {0}},
    {"center", jj_builtin_pad, JJ_BOTH, {"width", "fillchar"}},
    {"ljust", jj_builtin_pad, JJ_RIGHT, {"width", "fillchar"}},
    {"rjust", jj_builtin_pad, JJ_LEFT, {"width", "fillchar"}},
    {"zfill", zfill, 0, {"width"}},
    {"isupper", jj_builtin_is_case, JJ_UPPER, {0}},
    {"islower", jj_builtin_is_case, JJ_LOWER, {0}},
    {"isspace", consists_of, SPACES, {0}},
    {"isalpha", consists_of, LETTERS, {0}},
    {"isdigit", consists_of, DIGITS, {0}},
    {"isdecimal", consists_of, DIGITS, {0}},
    {"isalnum", consists_of, LETTERS_OR_NUMBERS, {0}},
    {0},
};
