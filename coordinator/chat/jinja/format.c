/* Python's two kinds of format string, with fill, alignment, sign, width, precision and the common conversions. */
#include "coordinator/chat/jinja/value.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PRECISION = 100, MAX_WIDTH = 1 << 20, NUMBER_BYTES = 512 };

typedef struct {
    jj_char fill;
    int32_t align;        /* '<', '>', '^', '=' for after the sign, or 0 for the type's habit */
    int32_t sign;         /* '+', ' ' or 0 */
    int width, precision; /* -1 if absent */
    int32_t type;
} field;

typedef struct {
    jj_context *c;
    jj_text text;
    size_t at;
} cursor;

/* The next character if it is one of `set`, else 0. */
static int32_t take(cursor *in, const char *set)
{
    int32_t point = jj_at(in->text, in->at);
    if (point <= 0 || point > 127 || !strchr(set, point))
        return 0;
    in->at++;
    return point;
}

static int take_number(cursor *in)
{
    int number = -1;
    for (int32_t digit; (digit = take(in, "0123456789"));) {
        number = (number < 0 ? 0 : 10 * number) + digit - '0';
        if (number > MAX_WIDTH)
            jj_fail(in->c, "a number in a format is too large");
    }
    return number;
}

static jj_text take_until(cursor *in, const char *set)
{
    size_t start = in->at;
    for (; !take(in, set); in->at++)
        if (in->at >= in->text.length)
            jj_fail(in->c, "a format ends inside a field");
    return jj_part(in->text, start, --in->at);
}

static jj_text convert(jj_context *c, jj_value v, const field *f)
{
    jj_builder b = {.c = c};
    char number[NUMBER_BYTES];
    if (f->type == 's' || f->type == 'r') {
        if (f->type == 'r')
            jj_put_repr(&b, v);
        jj_text t = f->type == 'r' ? jj_built(&b) : jj_str(c, v);
        return f->precision >= 0 && (size_t)f->precision < t.length ? jj_part(t, 0, f->precision) : t;
    }
    double real = jj_need_number(c, v);
    jj_charge(c, NUMBER_BYTES);
    if (f->precision > MAX_PRECISION)
        jj_fail(c, "a number in a format is too large");
    if (strchr("eEfFgG", f->type)) {
        snprintf(number, sizeof number, (char[]){'%', '.', '*', (char)f->type, 0}, f->precision, real);
    } else if (strchr("di", f->type) && v.kind == JJ_FLOAT) {
        snprintf(number, sizeof number, "%.0f", __builtin_trunc(real) + 0.0);
    } else {
        uint64_t magnitude = jj_need_int(c, v) < 0 ? -(uint64_t)v.integer : (uint64_t)v.integer;
        snprintf(number, sizeof number,
                 f->type == 'x'   ? "%s%" PRIx64
                 : f->type == 'X' ? "%s%" PRIX64
                 : f->type == 'o' ? "%s%" PRIo64
                                  : "%s%" PRIu64,
                 real < 0 ? "-" : "", magnitude);
    }
    if (f->sign && *number != '-')
        jj_put(&b, f->sign);
    jj_put_ascii(&b, number, 0);
    return jj_built(&b);
}

static void put_field(jj_builder *b, jj_value v, const field *f)
{
    jj_text t = convert(b->c, v, f), fill = {&f->fill, 1};
    int32_t align = f->align ? f->align : jj_is_number(v) ? '>' : '<';
    int64_t padding = f->width - (int64_t)t.length, before = align == '<' ? 0 : align == '^' ? padding / 2 : padding;
    size_t signs = align == '=' && (jj_at(t, 0) == '-' || (f->sign && jj_at(t, 0) == f->sign));
    jj_put_text(b, jj_part(t, 0, signs));
    jj_put_repeated(b, fill, before);
    jj_put_text(b, jj_part(t, signs, t.length));
    jj_put_repeated(b, fill, padding - before);
}

static void take_sizes(cursor *in, field *f)
{
    f->width = take_number(in);
    f->precision = take(in, ".") ? take_number(in) : -1;
    f->type = take(in, "srdixXoeEfFgG");
}

static jj_value positional_value(jj_context *c, jj_list values, size_t index)
{
    if (index >= values.count)
        jj_fail(c, "a format has more fields than values");
    return values.items[index];
}

static jj_value named_value(jj_context *c, const jj_dict *values, jj_text name)
{
    const jj_value *v = values ? jj_dict_find(c, values, jj_string(name)) : NULL;
    if (!v)
        jj_fail(c, "a format names '%s', which has no value", jj_excerpt(c, name));
    return *v;
}

static field take_percent_field(cursor *in)
{
    field f = {.fill = ' ', .align = '>'};
    bool zeros = false;
    for (int32_t flag; (flag = take(in, "-+ 0"));) {
        zeros |= flag == '0';
        f.align = flag == '-' ? '<' : f.align;
        f.sign = flag == '+' || flag == ' ' ? flag : f.sign;
    }
    take_sizes(in, &f);
    if (!f.type)
        jj_fail(in->c, "the format '%s' is not supported", jj_excerpt(in->c, in->text));
    if (zeros && f.align == '>' && f.type != 's' && f.type != 'r') {
        f.fill = '0';
        f.align = '=';
    }
    return f;
}

jj_text jj_format_percent(jj_context *c, jj_text format, jj_value values)
{
    jj_builder b = {.c = c};
    jj_list positional = values.kind == JJ_TUPLE ? *values.list : (jj_list){&values, 1, 1};
    size_t used = 0;
    jj_charge(c, format.length);
    for (cursor in = {c, format, 0}; in.at < format.length;) {
        if (!take(&in, "%") || jj_at(format, in.at) == '%') {
            jj_put(&b, format.chars[in.at++]);
            continue;
        }
        jj_value v = take(&in, "(") ? named_value(c, values.kind == JJ_DICT ? values.dict : NULL, take_until(&in, ")"))
                                    : positional_value(c, positional, used++);
        take(&in, ")");
        field f = take_percent_field(&in);
        put_field(&b, v, &f);
    }
    if (used < positional.count && values.kind != JJ_DICT)
        jj_fail(c, "a format has fewer fields than values");
    return jj_built(&b);
}

static field take_brace_field(cursor *in, jj_value v)
{
    field f = {.fill = ' ', .width = -1, .precision = -1};
    int32_t conversion = take(in, "!") ? take(in, "rs") : 0;
    if (take(in, ":")) {
        int32_t second = jj_at(in->text, in->at + 1);
        if (jj_at(in->text, in->at) != '}' && (second == '<' || second == '>' || second == '^'))
            f.fill = in->text.chars[in->at++];
        f.align = take(in, "<>^");
        f.sign = take(in, "+ ");
        if (take(in, "0")) {
            f.fill = '0';
            f.align = f.align || !jj_is_number(v) ? f.align : '=';
        }
        take_sizes(in, &f);
    }
    if (!take(in, "}"))
        jj_fail(in->c, "the format '%s' is not supported", jj_excerpt(in->c, in->text));
    if (conversion)
        f.type = conversion;
    else if (!f.type)
        f.type = v.kind == JJ_INT ? 'd' : v.kind == JJ_FLOAT && f.precision >= 0 ? 'g' : 's';
    return f;
}

jj_text jj_format_braces(jj_context *c, jj_text format, jj_list positional, const jj_dict *named)
{
    jj_builder b = {.c = c};
    size_t used = 0;
    jj_charge(c, format.length);
    for (cursor in = {c, format, 0}; in.at < format.length;) {
        int32_t brace = take(&in, "{}");
        if (!brace || jj_at(format, in.at) == brace) {
            jj_put(&b, format.chars[in.at++]);
            continue;
        }
        if (brace == '}')
            jj_fail(c, "a format has a single '}'");
        int index = take_number(&in);
        jj_text name = index < 0 ? take_until(&in, "!:}") : (jj_text){0};
        jj_value v = name.length ? named_value(c, named, name)
                                 : positional_value(c, positional, index < 0 ? used++ : (size_t)index);
        field f = take_brace_field(&in, v);
        put_field(&b, v, &f);
    }
    return jj_built(&b);
}
