/* Equality, order, membership and sorting. */
#include "coordinator/chat/jinja/value.h"

static bool lists_equal(jj_context *c, const jj_list *a, const jj_list *b)
{
    bool equal = a->count == b->count;
    for (size_t i = 0; equal && i < a->count; i++)
        equal = jj_equal(c, a->items[i], b->items[i]);
    return equal;
}

static bool dicts_equal(jj_context *c, const jj_dict *a, const jj_dict *b)
{
    bool equal = a->keys.count == b->keys.count;
    for (size_t i = 0; equal && i < a->keys.count; i++) {
        const jj_value *other = jj_dict_find(c, b, a->keys.items[i]);
        equal = other && jj_equal(c, a->values.items[i], *other);
    }
    return equal;
}

static bool equal_in_kind(jj_context *c, jj_value a, jj_value b)
{
    if (jj_has_list(a))
        return a.list == b.list || lists_equal(c, a.list, b.list);
    switch (a.kind) {
    case JJ_DICT:
        return a.dict == b.dict || dicts_equal(c, a.dict, b.dict);
    case JJ_NAMESPACE:
        return a.dict == b.dict;
    case JJ_LOOP:
        return a.loop == b.loop;
    case JJ_MACRO:
        return a.macro.node == b.macro.node;
    case JJ_BUILTIN:
        return a.builtin.row == b.builtin.row;
    default:
        return true;
    }
}

bool jj_equal(jj_context *c, jj_value a, jj_value b)
{
    bool equal;
    jj_enter(c);
    if (jj_is_string(a) && jj_is_string(b))
        equal = jj_text_equal(c, a.text, b.text);
    else if (jj_is_integer(a) && jj_is_integer(b))
        equal = a.integer == b.integer;
    else if (jj_is_number(a) && jj_is_number(b))
        equal = jj_need_number(c, a) == jj_need_number(c, b);
    else
        equal = a.kind == b.kind && equal_in_kind(c, a, b);
    jj_leave(c);
    return equal;
}

static bool is_less(jj_context *c, jj_value a, jj_value b)
{
    jj_charge(c, JJ_STEP);
    if (jj_is_integer(a) && jj_is_integer(b))
        return a.integer < b.integer;
    if (jj_is_number(a) && jj_is_number(b))
        return jj_need_number(c, a) < jj_need_number(c, b);
    if (jj_is_string(a) && jj_is_string(b))
        return jj_text_compare(c, a.text, b.text) < 0;
    jj_need_defined(c, a);
    jj_need_defined(c, b);
    if (!jj_is_array(a) || a.kind != b.kind)
        jj_fail(c, "cannot order %s and %s", jj_type_name(a), jj_type_name(b));

    size_t i = 0, shared = a.list->count < b.list->count ? a.list->count : b.list->count;
    while (i < shared && jj_equal(c, a.list->items[i], b.list->items[i]))
        i++;
    jj_enter(c);
    bool less = i < shared ? is_less(c, a.list->items[i], b.list->items[i]) : a.list->count < b.list->count;
    jj_leave(c);
    return less;
}

static bool contains(jj_context *c, jj_value container, jj_value item)
{
    if (jj_is_string(container))
        return jj_find(c, container.text, jj_need_string(c, item), 0) >= 0;
    jj_list items = jj_iterate(c, container);
    for (size_t i = 0; i < items.count; i++)
        if (jj_equal(c, items.items[i], item))
            return true;
    return false;
}

bool jj_compare(jj_context *c, jj_operator op, jj_value a, jj_value b)
{
    switch (op) {
    case JJ_LESS:
    case JJ_LESS_EQUAL:
        return is_less(c, a, b) || (op == JJ_LESS_EQUAL && jj_equal(c, a, b));
    case JJ_GREATER:
    case JJ_GREATER_EQUAL:
        return is_less(c, b, a) || (op == JJ_GREATER_EQUAL && jj_equal(c, a, b));
    case JJ_IN:
    case JJ_NOT_IN:
        return contains(c, b, a) == (op == JJ_IN);
    default:
        return jj_equal(c, a, b) == (op == JJ_EQUAL);
    }
}

/* Equal keys need no order, so items that all lack the attribute to sort by stay as they are. */
static bool goes_before(jj_context *c, jj_value a, jj_value b, bool reverse)
{
    return !jj_equal(c, a, b) && (reverse ? is_less(c, b, a) : is_less(c, a, b));
}

/* A merge sort of our own: a comparison may fail, and must not jump out of qsort. */
static void sort_indices(jj_context *c, const jj_value *keys, bool reverse, size_t *order, size_t *spare, size_t count)
{
    if (count < 2)
        return;
    size_t half = count / 2;
    sort_indices(c, keys, reverse, order, spare, half);
    sort_indices(c, keys, reverse, order + half, spare, count - half);
    for (size_t i = 0; i < half; i++)
        spare[i] = order[i];
    for (size_t left = 0, right = half, out = 0; left < half;) {
        bool right_first = right < count && goes_before(c, keys[order[right]], keys[spare[left]], reverse);
        order[out++] = right_first ? order[right++] : spare[left++];
    }
}

jj_value jj_sort(jj_context *c, jj_list items, jj_list keys, bool reverse)
{
    size_t *order = jj_alloc(c, 2 * items.count, sizeof *order);
    for (size_t i = 0; i < items.count; i++)
        order[i] = i;
    sort_indices(c, keys.items, reverse, order, order + items.count, items.count);
    jj_value sorted = jj_new(c, JJ_LIST);
    for (size_t i = 0; i < items.count; i++)
        jj_append(c, sorted.list, items.items[order[i]]);
    return sorted;
}
