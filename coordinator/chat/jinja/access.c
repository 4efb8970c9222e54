/* Attributes, items and slices. What does not exist is undefined; only looking inside that is an error. */
#include "coordinator/chat/jinja/builtin.h"

static jj_value loop_attribute(const jj_loop *loop, jj_text name)
{
    int64_t index = (int64_t)loop->index, length = (int64_t)loop->items.count;
    const struct {
        const char *name;
        jj_kind kind;
        int64_t value;
    } counters[] = {
        {"index0", JJ_INT, index},
        {"index", JJ_INT, index + 1},
        {"first", JJ_BOOL, index == 0},
        {"last", JJ_BOOL, index == length - 1},
        {"length", JJ_INT, length},
        {"revindex", JJ_INT, length - index},
        {"revindex0", JJ_INT, length - index - 1},
        {"depth", JJ_INT, loop->depth + 1},
        {"depth0", JJ_INT, loop->depth},
    };
    for (size_t i = 0; i < sizeof counters / sizeof *counters; i++)
        if (jj_is(name, counters[i].name))
            return (jj_value){counters[i].kind, .integer = counters[i].value};
    if (jj_is(name, "previtem") && index > 0)
        return loop->items.items[index - 1];
    if (jj_is(name, "nextitem") && index + 1 < length)
        return loop->items.items[index + 1];
    return jj_undefined(name);
}

jj_value jj_attribute(jj_context *c, jj_value v, jj_text name)
{
    jj_need_defined(c, v);
    const jj_builtin *method = jj_find_method(v, name);
    if (method) {
        jj_value *self = jj_alloc(c, 1, sizeof *self);
        *self = v;
        return (jj_value){JJ_BUILTIN, .builtin = {method, self}};
    }
    if (v.kind == JJ_LOOP)
        return loop_attribute(v.loop, name);
    const jj_value *item =
        v.kind == JJ_DICT || v.kind == JJ_NAMESPACE ? jj_dict_find(c, v.dict, jj_string(name)) : NULL;
    return item ? *item : jj_undefined(name);
}

jj_value jj_item(jj_context *c, jj_value v, jj_value key)
{
    jj_need_defined(c, v);
    const jj_value *item = v.kind == JJ_DICT ? jj_dict_find(c, v.dict, key) : NULL;
    if (item)
        return *item;
    if (jj_is_string(key))
        return jj_attribute(c, v, key.text);
    if (jj_is_integer(key) && (jj_is_array(v) || jj_is_string(v))) {
        int64_t length = (int64_t)jj_length(c, v), index = key.integer < 0 ? key.integer + length : key.integer;
        if (index >= 0 && index < length)
            return jj_is_array(v) ? v.list->items[index] : jj_string(jj_part(v.text, index, index + 1));
    }
    return jj_undefined((jj_text){0});
}

/* Going backwards, a slice runs from length - 1 to -1. */
static int64_t bound(jj_context *c, jj_value given, int64_t length, bool backwards, bool is_start)
{
    int64_t low = -backwards, high = length - backwards;
    if (given.kind == JJ_NONE)
        return is_start == backwards ? high : low;
    int64_t index = jj_need_int(c, given);
    index += index < 0 ? length : 0;
    return index < low ? low : index > high ? high : index;
}

jj_value jj_slice(jj_context *c, jj_value v, jj_value start, jj_value stop, jj_value step)
{
    if (!jj_is_array(v) && !jj_is_string(v))
        jj_fail_type(c, v, "a list or a string to slice");
    int64_t length = (int64_t)jj_length(c, v), stride = step.kind == JJ_NONE ? 1 : jj_need_int(c, step);
    if (stride == 0)
        jj_fail(c, "the step of a slice is zero");
    stride = stride > length ? length + 1 : stride;
    int64_t from = bound(c, start, length, stride < 0, true), to = bound(c, stop, length, stride < 0, false);
    if (jj_is_string(v) && stride == 1)
        return (jj_value){v.kind, .text = jj_part(v.text, from, to)};

    jj_builder chars = {.c = c};
    jj_value items = jj_new(c, jj_is_array(v) ? v.kind : JJ_LIST);
    for (int64_t i = from; stride > 0 ? i < to : i > to; i += stride) {
        if (jj_is_array(v))
            jj_append(c, items.list, v.list->items[i]);
        else
            jj_put(&chars, v.text.chars[i]);
    }
    return jj_is_array(v) ? items : (jj_value){v.kind, .text = jj_built(&chars)};
}
