/* The filters that go through the items of their input. */
#include "coordinator/chat/jinja/builtin.h"

#include <stdlib.h>

/* Follows a path such as "function.name" or "rows.0". Without a path it gives the item. */
static jj_value follow(jj_context *c, jj_value item, jj_value path)
{
    if (!jj_is_string(path))
        return jj_is_given(path) ? jj_item(c, item, path) : item;
    jj_charge(c, path.text.length);
    for (size_t start = 0, end; start <= path.text.length; start = end + 1) {
        bool is_index = true;
        for (end = start; end < path.text.length && jj_at(path.text, end) != '.'; end++)
            is_index &= jj_at(path.text, end) >= '0' && jj_at(path.text, end) <= '9';
        jj_text step = jj_part(path.text, start, end);
        item = jj_item(c, item,
                       is_index && step.length ? jj_int(strtoll(jj_encode(c, step, NULL), NULL, 10)) : jj_string(step));
    }
    return item;
}

static jj_list keys_of(jj_context *c, jj_list items, jj_value path, bool case_sensitive)
{
    jj_list keys = {0};
    for (size_t i = 0; i < items.count; i++) {
        jj_value key = follow(c, items.items[i], path);
        jj_append(c, &keys,
                  jj_is_string(key) && !case_sensitive ? jj_string(jj_change_case(c, key.text, JJ_LOWER)) : key);
    }
    return keys;
}

static jj_value length(jj_context *c, const jj_call *call)
{
    return jj_int((int64_t)jj_length(c, call->self));
}

static jj_value list(jj_context *c, const jj_call *call)
{
    jj_value made = jj_new(c, JJ_LIST);
    jj_extend(c, made.list, jj_iterate(c, call->self));
    return made;
}

static jj_value end_item(jj_context *c, const jj_call *call)
{
    if (jj_is_string(call->self))
        return jj_item(c, call->self, jj_int(call->variant == JJ_LEFT ? 0 : -1));
    jj_list items = jj_iterate(c, call->self);
    return items.count ? items.items[call->variant == JJ_LEFT ? 0 : items.count - 1] : jj_undefined((jj_text){0});
}

static jj_value reverse(jj_context *c, const jj_call *call)
{
    jj_value reversed =
        jj_slice(c, jj_is_string(call->self) ? call->self : list(c, call), jj_none(), jj_none(), jj_int(-1));
    if (!jj_is_string(reversed) && call->self.kind != JJ_GENERATOR)
        reversed.kind = JJ_GENERATOR;
    return reversed;
}

static jj_value join(jj_context *c, const jj_call *call)
{
    return jj_join(c, keys_of(c, jj_iterate(c, call->self), call->arg[1], true), jj_str(c, call->arg[0]));
}

static jj_value pairs(jj_context *c, const jj_call *call)
{
    if (call->self.kind == JJ_UNDEFINED)
        return jj_new(c, JJ_GENERATOR);
    if (call->self.kind != JJ_DICT)
        jj_fail_type(c, call->self, "a mapping");
    return jj_dict_items(c, call->self.dict, JJ_GENERATOR);
}

static jj_value dictsort(jj_context *c, const jj_call *call)
{
    jj_need_defined(c, call->self);
    jj_list items = *pairs(c, call).list;
    jj_value by = jj_int(jj_is(jj_str(c, call->arg[1]), "value"));
    return jj_sort(c, items, keys_of(c, items, by, jj_truth(call->arg[0])), jj_truth(call->arg[2]));
}

static jj_value sort(jj_context *c, const jj_call *call)
{
    jj_list items = jj_iterate(c, call->self);
    return jj_sort(c, items, keys_of(c, items, call->arg[2], jj_truth(call->arg[1])), jj_truth(call->arg[0]));
}

static jj_value unique(jj_context *c, const jj_call *call)
{
    jj_list items = jj_iterate(c, call->self), keys = keys_of(c, items, call->arg[1], jj_truth(call->arg[0]));
    jj_dict *firsts = jj_new(c, JJ_DICT).dict;
    for (size_t i = 0; i < keys.count; i++)
        if (!jj_dict_find(c, firsts, keys.items[i]))
            jj_dict_set(c, firsts, keys.items[i], items.items[i]);
    return (jj_value){JJ_GENERATOR, .list = &firsts->values};
}

static jj_value extreme(jj_context *c, const jj_call *call)
{
    jj_list items = jj_iterate(c, call->self), keys = keys_of(c, items, call->arg[1], jj_truth(call->arg[0]));
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++)
        best = jj_compare(c, call->variant, keys.items[i], keys.items[best]) ? i : best;
    return items.count ? items.items[best] : jj_undefined((jj_text){0});
}

static jj_value sum(jj_context *c, const jj_call *call)
{
    jj_list terms = keys_of(c, jj_iterate(c, call->self), call->arg[0], true);
    jj_value total = jj_is_given(call->arg[1]) ? call->arg[1] : jj_int(0);
    for (size_t i = 0; i < terms.count; i++)
        total = jj_calculate(c, JJ_ADD, total, terms.items[i]);
    return total;
}

static jj_value batch(jj_context *c, const jj_call *call)
{
    jj_list items = jj_iterate(c, call->self), *row = NULL;
    int64_t size = jj_need_int(c, call->arg[0]);
    jj_value rows = jj_new(c, JJ_GENERATOR);
    for (size_t i = 0; i < items.count; i++) {
        if (!row || (int64_t)row->count == size) {
            row = jj_new(c, JJ_LIST).list;
            jj_append(c, rows.list, (jj_value){JJ_LIST, .list = row});
        }
        jj_append(c, row, items.items[i]);
    }
    while (row && jj_is_given(call->arg[1]) && (int64_t)row->count < size)
        jj_append(c, row, call->arg[1]);
    return rows;
}

/* Takes the first of the arguments, which says what to do with the others. */
static jj_value shift(jj_context *c, jj_arguments *args)
{
    if (args->positional.count == 0)
        jj_fail(c, "a filter lacks the name of an attribute or of another filter");
    args->positional.count--;
    return *args->positional.items++;
}

/* These filters take anything false, none included, for an empty list. */
static jj_list items_if_any(jj_context *c, jj_value v)
{
    return jj_truth(v) ? jj_iterate(c, v) : (jj_list){0};
}

static jj_value map(jj_context *c, const jj_call *call)
{
    jj_arguments args = *call->all;
    const jj_value *path =
        args.positional.count ? NULL : jj_dict_find(c, &args.named, jj_string(jj_ascii(c, "attribute")));
    const jj_value *fallback = jj_dict_find(c, &args.named, jj_string(jj_ascii(c, "default")));
    const jj_builtin *filter = path ? NULL : jj_need_filter(c, jj_need_string(c, shift(c, &args)));
    jj_list items = items_if_any(c, call->self);
    jj_value mapped = jj_new(c, JJ_GENERATOR);
    for (size_t i = 0; i < items.count; i++) {
        jj_value v = path ? follow(c, items.items[i], *path) : jj_call_builtin(c, filter, items.items[i], &args);
        jj_append(c, mapped.list, path && v.kind == JJ_UNDEFINED && fallback && jj_is_given(*fallback) ? *fallback : v);
    }
    return mapped;
}

enum { REJECT = 0, SELECT = 1, BY_ATTRIBUTE = 2 };

static jj_value sift(jj_context *c, const jj_call *call)
{
    jj_arguments args = *call->all;
    jj_value path = call->variant & BY_ATTRIBUTE ? shift(c, &args) : jj_none();
    const jj_builtin *test = args.positional.count ? jj_need_test(c, jj_need_string(c, shift(c, &args))) : NULL;
    jj_list items = items_if_any(c, call->self);
    jj_value kept = jj_new(c, JJ_GENERATOR);
    jj_charge(c, items.count);
    for (size_t i = 0; i < items.count; i++) {
        jj_value v = follow(c, items.items[i], path);
        if (jj_truth(test ? jj_call_builtin(c, test, v, &args) : v) == (bool)(call->variant & SELECT))
            jj_append(c, kept.list, items.items[i]);
    }
    return kept;
}

const jj_builtin jj_sequence_filters[] = {
    {"length", length, 0, {0}},
    {"count", length, 0, {0}},
    {"list", list, 0, {0}},
    {"first", end_item, JJ_LEFT, {0}},
    {"last", end_item, JJ_RIGHT, {0}},
    {"reverse", reverse, 0, {0}},
    {"join", join, 0, {"d", "attribute"}},
    {"items", pairs, 0, {0}},
    {"dictsort", dictsort, 0, {"case_sensitive", "by", "reverse"}},
    {"sort", sort, 0, {"reverse", "case_sensitive", "attribute"}},
    {"unique", unique, 0, {"case_sensitive", "attribute"}},
    {"min", extreme, JJ_LESS, {"case_sensitive", "attribute"}},
    {"max", extreme, JJ_GREATER, {"case_sensitive", "attribute"}},
    {"sum", sum, 0, {"attribute", "start"}},
    {"batch", batch, 0, {"linecount", "fill_with"}},
    {"map", map, 0, {"*"}},
    {"select", sift, SELECT, {"*"}},
    {"reject", sift, REJECT, {"*"}},
    {"selectattr", sift, SELECT | BY_ATTRIBUTE, {"*"}},
    {"rejectattr", sift, REJECT | BY_ATTRIBUTE, {"*"}},
    {0},
};
