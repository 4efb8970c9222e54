/* Containers, and what can be asked of a value of any type. */
#include "coordinator/chat/jinja/value.h"

jj_value jj_new(jj_context *c, jj_kind kind)
{
    if (kind == JJ_DICT || kind == JJ_NAMESPACE)
        return (jj_value){kind, .dict = jj_alloc(c, 1, sizeof(jj_dict))};
    return (jj_value){kind, .list = jj_alloc(c, 1, sizeof(jj_list))};
}

jj_value jj_pair(jj_context *c, jj_value first, jj_value second)
{
    jj_value pair = jj_new(c, JJ_TUPLE);
    jj_extend(c, pair.list, (jj_list){(jj_value[]){first, second}, 2, 2});
    return pair;
}

void jj_append(jj_context *c, jj_list *list, jj_value item)
{
    jj_extend(c, list, (jj_list){&item, 1, 1});
}

void jj_extend(jj_context *c, jj_list *list, jj_list items)
{
    jj_charge(c, items.count);
    list->items = jj_grow(c, list->items, list->count, items.count, &list->capacity, sizeof *list->items);
    for (size_t i = 0; i < items.count; i++)
        list->items[list->count++] = items.items[i];
}

jj_value *jj_dict_find(jj_context *c, const jj_dict *dict, jj_value key)
{
    jj_charge(c, dict->keys.count);
    for (size_t i = 0; i < dict->keys.count; i++) {
        const jj_value *other = &dict->keys.items[i];
        if (key.kind == JJ_STRING && other->kind == JJ_STRING ? jj_text_equal(c, key.text, other->text)
                                                              : jj_equal(c, key, *other))
            return &dict->values.items[i];
    }
    return NULL;
}

void jj_dict_set(jj_context *c, jj_dict *dict, jj_value key, jj_value value)
{
    jj_value *known = jj_dict_find(c, dict, key);
    if (known) {
        *known = value;
        return;
    }
    jj_append(c, &dict->keys, key);
    jj_append(c, &dict->values, value);
}

jj_value jj_dict_items(jj_context *c, const jj_dict *dict, jj_kind kind)
{
    jj_value items = jj_new(c, kind);
    for (size_t i = 0; i < dict->keys.count; i++)
        jj_append(c, items.list, jj_pair(c, dict->keys.items[i], dict->values.items[i]));
    return items;
}

const char *jj_type_name(jj_value v)
{
    static const char *const names[] = {
        [JJ_UNDEFINED] = "undefined",   [JJ_NONE] = "none",
        [JJ_BOOL] = "a boolean",        [JJ_INT] = "an integer",
        [JJ_FLOAT] = "a float",         [JJ_STRING] = "a string",
        [JJ_MARKUP] = "a string",       [JJ_LIST] = "a list",
        [JJ_TUPLE] = "a tuple",         [JJ_VIEW] = "a view",
        [JJ_GENERATOR] = "a generator", [JJ_DICT] = "a mapping",
        [JJ_NAMESPACE] = "a namespace", [JJ_LOOP] = "a loop",
        [JJ_MACRO] = "a macro",         [JJ_BUILTIN] = "a function",
    };
    return names[v.kind];
}

bool jj_truth(jj_value v)
{
    if (jj_is_number(v))
        return v.kind == JJ_FLOAT ? v.real != 0 : v.integer != 0;
    if (jj_is_string(v))
        return v.text.length > 0;
    if (jj_is_array(v) || v.kind == JJ_VIEW)
        return v.list->count > 0;
    return v.kind == JJ_DICT ? v.dict->keys.count > 0 : jj_is_given(v);
}

size_t jj_length(jj_context *c, jj_value v)
{
    if (v.kind == JJ_LOOP)
        return v.loop->items.count;
    return jj_is_string(v) ? v.text.length : jj_iterate(c, v).count;
}

jj_list jj_iterate(jj_context *c, jj_value v)
{
    jj_list items = {0};
    if (jj_has_list(v))
        items = *v.list;
    else if (v.kind == JJ_DICT)
        items = v.dict->keys;
    else if (jj_is_string(v))
        for (size_t i = 0; i < v.text.length; i++)
            jj_append(c, &items, jj_string(jj_part(v.text, i, i + 1)));
    else if (v.kind != JJ_UNDEFINED)
        jj_fail_type(c, v, "something to iterate over");
    return items;
}

void jj_fail_type(jj_context *c, jj_value v, const char *wanted)
{
    if (v.kind == JJ_UNDEFINED && v.text.length)
        jj_fail(c, "'%s' is undefined", jj_excerpt(c, v.text));
    jj_fail(c, "expected %s, but the value is %s", wanted, jj_type_name(v));
}

void jj_need_defined(jj_context *c, jj_value v)
{
    if (v.kind == JJ_UNDEFINED)
        jj_fail_type(c, v, "something that exists");
}

int64_t jj_need_int(jj_context *c, jj_value v)
{
    if (!jj_is_integer(v))
        jj_fail_type(c, v, "an integer");
    return v.integer;
}

double jj_need_number(jj_context *c, jj_value v)
{
    if (!jj_is_number(v))
        jj_fail_type(c, v, "a number");
    return v.kind == JJ_FLOAT ? v.real : (double)v.integer;
}

jj_text jj_need_string(jj_context *c, jj_value v)
{
    if (!jj_is_string(v))
        jj_fail_type(c, v, "a string");
    return v.text;
}
