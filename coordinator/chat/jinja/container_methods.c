/*
 * The methods of lists, dicts and loops.
 *
 * transformers forbids changing a list, but templates that were adapted for other runtimes append and pop. That is
 * harmless here: every list belongs to one render.
 */
#include "coordinator/chat/jinja/builtin.h"

static jj_list *changeable(jj_context *c, jj_value v)
{
    if (v.kind != JJ_LIST)
        jj_fail_type(c, v, "a list");
    return v.list;
}

static jj_value append(jj_context *c, const jj_call *call)
{
    jj_append(c, changeable(c, call->self), call->arg[0]);
    return jj_none();
}

static jj_value extend(jj_context *c, const jj_call *call)
{
    jj_extend(c, changeable(c, call->self), jj_iterate(c, call->arg[0]));
    return jj_none();
}

static jj_value pop(jj_context *c, const jj_call *call)
{
    jj_list *list = changeable(c, call->self);
    int64_t index = jj_int_or(c, call->arg[0], -1);
    size_t at = index < 0 ? list->count + index : (size_t)index;
    if (at >= list->count)
        jj_fail(c, "pop() finds no such item");
    jj_value item = list->items[at];
    jj_charge(c, list->count - at);
    for (list->count--; at < list->count; at++)
        list->items[at] = list->items[at + 1];
    return item;
}

static jj_value index_of(jj_context *c, const jj_call *call)
{
    for (size_t i = 0; i < call->self.list->count; i++)
        if (jj_equal(c, call->self.list->items[i], call->arg[0]))
            return jj_int((int64_t)i);
    jj_fail(c, "index() finds no such item");
}

static jj_value count(jj_context *c, const jj_call *call)
{
    int64_t found = 0;
    for (size_t i = 0; i < call->self.list->count; i++)
        found += jj_equal(c, call->self.list->items[i], call->arg[0]);
    return jj_int(found);
}

void jj_dict_update(jj_context *c, jj_dict *dict, jj_value source)
{
    jj_list items = jj_iterate(c, source);
    for (size_t i = 0; i < items.count; i++) {
        if (source.kind == JJ_DICT) {
            jj_dict_set(c, dict, items.items[i], source.dict->values.items[i]);
            continue;
        }
        jj_list pair = jj_iterate(c, items.items[i]);
        if (pair.count != 2)
            jj_fail_type(c, items.items[i], "a key and a value");
        jj_dict_set(c, dict, pair.items[0], pair.items[1]);
    }
}

static jj_value copy(jj_context *c, const jj_call *call)
{
    jj_value made = jj_new(c, call->self.kind);
    if (made.kind == JJ_DICT)
        jj_dict_update(c, made.dict, call->self);
    else
        jj_extend(c, made.list, *call->self.list);
    return made;
}

static jj_value get(jj_context *c, const jj_call *call)
{
    const jj_value *found = jj_dict_find(c, call->self.dict, call->arg[0]);
    return found ? *found : call->all->positional.count > 1 || jj_is_given(call->arg[1]) ? call->arg[1] : jj_none();
}

enum { KEYS, VALUES, ITEMS };

static jj_value view(jj_context *c, const jj_call *call)
{
    const jj_dict *dict = call->self.dict;
    if (call->variant == ITEMS)
        return jj_dict_items(c, dict, JJ_VIEW);
    jj_value made = jj_new(c, JJ_VIEW);
    jj_extend(c, made.list, call->variant == KEYS ? dict->keys : dict->values);
    return made;
}

static jj_value cycle(jj_context *c, const jj_call *call)
{
    jj_list choices = call->all->positional;
    if (choices.count == 0)
        jj_fail(c, "loop.cycle() has nothing to cycle through");
    return choices.items[call->self.loop->index % choices.count];
}

static jj_value changed(jj_context *c, const jj_call *call)
{
    jj_loop *loop = call->self.loop;
    jj_value *now = jj_alloc(c, 1, sizeof *now);
    *now = jj_new(c, JJ_TUPLE);
    jj_extend(c, now->list, call->all->positional);
    bool differs = !loop->last_changed || !jj_equal(c, *loop->last_changed, *now);
    loop->last_changed = now;
    return jj_bool(differs);
}

const jj_builtin jj_list_methods[] = {
    {"index", index_of, 0, {"value"}},
    {"count", count, 0, {"value"}},
    {"copy", copy, 0, {0}},
    {"append", append, 0, {"object"}},
    {"extend", extend, 0, {"iterable"}},
    {"pop", pop, 0, {"index"}},
    {0},
};

const jj_builtin jj_dict_methods[] = {
    {"get", get, 0, {"key", "default"}}, {"keys", view, KEYS, {0}}, {"values", view, VALUES, {0}},
    {"items", view, ITEMS, {0}},         {"copy", copy, 0, {0}},    {0},
};

const jj_builtin jj_loop_methods[] = {
    {"cycle", cycle, 0, {"*"}},
    {"changed", changed, 0, {"*"}},
    {0},
};
