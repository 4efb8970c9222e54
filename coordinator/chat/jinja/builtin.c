/* Finds builtins, and matches arguments to their parameters. */
#include "coordinator/chat/jinja/builtin.h"

const jj_builtin *jj_find_builtin(const jj_builtin *table, jj_text name)
{
    for (; table->name; table++)
        if (jj_at(name, 0) == *table->name && jj_is(name, table->name))
            return table;
    return NULL;
}

const jj_builtin *jj_find_method(jj_value self, jj_text name)
{
    const jj_builtin *table = jj_is_string(self)     ? jj_string_methods
                              : jj_is_array(self)    ? jj_list_methods
                              : self.kind == JJ_DICT ? jj_dict_methods
                              : self.kind == JJ_LOOP ? jj_loop_methods
                                                     : NULL;
    return table ? jj_find_builtin(table, name) : NULL;
}

const jj_builtin *jj_need_filter(jj_context *c, jj_text name)
{
    const jj_builtin *row = jj_find_builtin(jj_scalar_filters, name);
    row = row ? row : jj_find_builtin(jj_sequence_filters, name);
    if (!row)
        jj_fail(c, "the filter '%s' is not supported", jj_excerpt(c, name));
    return row;
}

const jj_builtin *jj_need_test(jj_context *c, jj_text name)
{
    const jj_builtin *row = jj_find_builtin(jj_tests, name);
    if (!row)
        jj_fail(c, "the test '%s' is not supported", jj_excerpt(c, name));
    return row;
}

static void bind(jj_context *c, const jj_builtin *row, jj_call *call)
{
    const jj_arguments *args = call->all;
    size_t count = 0;
    while (count < JJ_MAX_PARAMETERS && row->parameters[count])
        count++;
    if (args->positional.count > count)
        jj_fail(c, "too many arguments for '%s'", row->name);
    for (size_t i = 0; i < args->positional.count; i++)
        call->arg[i] = args->positional.items[i];

    for (size_t i = 0; i < args->named.keys.count; i++) {
        jj_text name = jj_need_string(c, args->named.keys.items[i]);
        size_t position = args->positional.count;
        while (position < count && !jj_is(name, row->parameters[position]))
            position++;
        if (position == count)
            jj_fail(c, "unexpected argument '%s' for '%s'", jj_excerpt(c, name), row->name);
        call->arg[position] = args->named.values.items[i];
    }
}

jj_value jj_call_builtin(jj_context *c, const jj_builtin *row, jj_value self, const jj_arguments *args)
{
    jj_call call = {.self = self, .all = args, .variant = row->variant};
    if (!row->parameters[0] || *row->parameters[0] != '*')
        bind(c, row, &call);
    jj_enter(c);
    jj_value result = row->function(c, &call);
    jj_leave(c);
    return result;
}

int64_t jj_int_or(jj_context *c, jj_value v, int64_t fallback)
{
    return jj_is_given(v) ? jj_need_int(c, v) : fallback;
}
