/* The operators that make a new value. Integers have 64 bits, and overflow is an error. */
#include "coordinator/chat/jinja/value.h"

#include <math.h>

static jj_value calculate_floats(jj_context *c, jj_operator op, double a, double b)
{
    switch (op) {
    case JJ_ADD:
        return jj_float(a + b);
    case JJ_SUBTRACT:
        return jj_float(a - b);
    case JJ_MULTIPLY:
        return jj_float(a * b);
    case JJ_POWER:
        return jj_float(pow(a, b));
    default:
        break;
    }
    if (b == 0)
        jj_fail(c, "division by zero");
    double rest = fmod(a, b);
    rest = rest == 0 ? copysign(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
    return jj_float(op == JJ_DIVIDE ? a / b : op == JJ_MODULO ? rest : round((a - rest) / b));
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *out)
{
    for (*out = 1; exponent > 0; exponent >>= 1)
        if (((exponent & 1) && __builtin_mul_overflow(*out, base, out)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static jj_value calculate_integers(jj_context *c, jj_operator op, int64_t a, int64_t b)
{
    int64_t result = 0;
    bool overflow;
    if (op == JJ_ADD) {
        overflow = __builtin_add_overflow(a, b, &result);
    } else if (op == JJ_SUBTRACT) {
        overflow = __builtin_sub_overflow(a, b, &result);
    } else if (op == JJ_MULTIPLY) {
        overflow = __builtin_mul_overflow(a, b, &result);
    } else if (op == JJ_POWER && b >= 0) {
        overflow = power_overflows(a, b, &result);
    } else if (op == JJ_POWER || op == JJ_DIVIDE || b == 0) {
        return calculate_floats(c, op, (double)a, (double)b);
    } else if (!(overflow = a == INT64_MIN && b == -1)) {
        bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        result = op == JJ_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    }
    if (overflow)
        jj_fail(c, "an integer needs more than 64 bits");
    return jj_int(result);
}

/* A string that was the last to grow in its builder goes on in place, so `s = s + more` in a loop stays linear. */
static jj_value concatenate(jj_context *c, jj_value left, jj_text right)
{
    jj_builder *room = left.room;
    if (!room || room->length != left.text.length) {
        room = jj_alloc(c, 1, sizeof *room);
        room->c = c;
        room->chars = jj_grow(c, NULL, 0, left.text.length + right.length, &room->capacity, sizeof *room->chars);
        jj_put_text(room, left.text);
    }
    jj_put_text(room, right);
    jj_value joined = jj_string(jj_built(room));
    joined.room = room;
    return joined;
}

static jj_value repeat(jj_context *c, jj_value v, int64_t times)
{
    if (jj_is_string(v)) {
        jj_builder b = {.c = c};
        jj_put_repeated(&b, v.text, times);
        return (jj_value){v.kind, .text = jj_built(&b)};
    }
    jj_value repeated = jj_new(c, v.kind);
    for (; v.list->count && times > 0; times--)
        jj_extend(c, repeated.list, *v.list);
    return repeated;
}

static bool is_repeatable(jj_value v)
{
    return jj_is_string(v) || jj_is_array(v);
}

jj_value jj_calculate(jj_context *c, jj_operator op, jj_value a, jj_value b)
{
    static const char *const symbols[] = {"+", "-", "*", "/", "//", "%", "**"};

    if (op == JJ_CONCATENATE || (op == JJ_ADD && a.kind == JJ_STRING && b.kind == JJ_STRING))
        return concatenate(c, a.kind == JJ_STRING ? a : jj_string(jj_str(c, a)), jj_str(c, b));
    if (jj_is_integer(a) && jj_is_integer(b))
        return calculate_integers(c, op, a.integer, b.integer);
    if (jj_is_number(a) && jj_is_number(b))
        return calculate_floats(c, op, jj_need_number(c, a), jj_need_number(c, b));
    if (op == JJ_ADD && jj_is_string(a) && jj_is_string(b))
        return (jj_value){JJ_MARKUP, .text = concatenate(c, jj_string(jj_escape(c, a)), jj_escape(c, b)).text};
    if (op == JJ_ADD && jj_is_array(a) && a.kind == b.kind) {
        jj_value joined = repeat(c, a, 1);
        jj_extend(c, joined.list, *b.list);
        return joined;
    }
    if (op == JJ_MULTIPLY && is_repeatable(a) && jj_is_integer(b))
        return repeat(c, a, b.integer);
    if (op == JJ_MULTIPLY && jj_is_integer(a) && is_repeatable(b))
        return repeat(c, b, a.integer);
    if (op == JJ_MODULO && jj_is_string(a))
        return jj_string(jj_format_percent(c, a.text, b));
    jj_need_defined(c, a);
    jj_need_defined(c, b);
    jj_fail(c, "cannot apply '%s' to %s and %s", symbols[op], jj_type_name(a), jj_type_name(b));
}
