/* What may follow "is". */
#include "coordinator/chat/jinja/builtin.h"

/* Sets of kinds. Undefined is an empty sequence, and has a method that fails when called. */
#define KIND(name) (1 << JJ_##name)
enum {
    STRINGS = KIND(STRING) | KIND(MARKUP),
    SEQUENCES = STRINGS | KIND(LIST) | KIND(TUPLE) | KIND(DICT) | KIND(UNDEFINED),
    ITERABLES = SEQUENCES | KIND(VIEW) | KIND(GENERATOR) | KIND(LOOP),
    CALLABLES = KIND(MACRO) | KIND(BUILTIN) | KIND(LOOP) | KIND(UNDEFINED),
};

static jj_value has_kind(jj_context *c, const jj_call *call)
{
    (void)c;
    return jj_bool(call->variant & 1 << call->self.kind);
}

static jj_value is_constant(jj_context *c, const jj_call *call)
{
    (void)c;
    return jj_bool(call->self.kind == JJ_BOOL && call->self.integer == call->variant);
}

static jj_value compares(jj_context *c, const jj_call *call)
{
    return jj_bool(jj_compare(c, call->variant, call->self, call->arg[0]));
}

static jj_value has_remainder(jj_context *c, const jj_call *call)
{
    jj_value divisor = jj_is_given(call->arg[0]) ? call->arg[0] : jj_int(2);
    return jj_bool(jj_equal(c, jj_calculate(c, JJ_MODULO, call->self, divisor), jj_int(call->variant)));
}

static jj_value is_same(jj_context *c, const jj_call *call)
{
    jj_value a = call->self, b = call->arg[0];
    if (a.kind != b.kind)
        return jj_bool(false);
    return jj_bool(jj_has_list(a) ? a.list == b.list : a.kind == JJ_DICT ? a.dict == b.dict : jj_equal(c, a, b));
}

const jj_builtin jj_tests[] = {
    {"defined", has_kind, ~KIND(UNDEFINED), {0}},
    {"undefined", has_kind, KIND(UNDEFINED), {0}},
    {"none", has_kind, KIND(NONE), {0}},
    {"string", has_kind, STRINGS, {0}},
    {"mapping", has_kind, KIND(DICT), {0}},
    {"boolean", has_kind, KIND(BOOL), {0}},
    {"integer", has_kind, KIND(INT), {0}},
    {"float", has_kind, KIND(FLOAT), {0}},
    {"number", has_kind, KIND(BOOL) | KIND(INT) | KIND(FLOAT), {0}},
    {"sequence", has_kind, SEQUENCES, {0}},
    {"iterable", has_kind, ITERABLES, {0}},
    {"callable", has_kind, CALLABLES, {0}},
    {"escaped", has_kind, KIND(MARKUP), {0}},
    {"true", is_constant, true, {0}},
    {"false", is_constant, false, {0}},
    {"lower", jj_builtin_is_case, JJ_LOWER, {0}},
    {"upper", jj_builtin_is_case, JJ_UPPER, {0}},
    {"even", has_remainder, 0, {0}},
    {"odd", has_remainder, 1, {0}},
    {"divisibleby", has_remainder, 0, {"num"}},
    {"sameas", is_same, 0, {"other"}},
    {"in", compares, JJ_IN, {"seq"}},
    {"==", compares, JJ_EQUAL, {"other"}},
    {"eq", compares, JJ_EQUAL, {"other"}},
    {"equalto", compares, JJ_EQUAL, {"other"}},
    {"!=", compares, JJ_NOT_EQUAL, {"other"}},
    {"ne", compares, JJ_NOT_EQUAL, {"other"}},
    {"<", compares, JJ_LESS, {"other"}},
    {"lt", compares, JJ_LESS, {"other"}},
    {"lessthan", compares, JJ_LESS, {"other"}},
    {"<=", compares, JJ_LESS_EQUAL, {"other"}},
    {"le", compares, JJ_LESS_EQUAL, {"other"}},
    {">", compares, JJ_GREATER, {"other"}},
    {"gt", compares, JJ_GREATER, {"other"}},
    {"greaterthan", compares, JJ_GREATER, {"other"}},
    {">=", compares, JJ_GREATER_EQUAL, {"other"}},
    {"ge", compares, JJ_GREATER_EQUAL, {"other"}},
    {0},
};
