/* The values of templates, which behave as Python's do. They are passed by value; containers are shared. */
#ifndef MOE_CHAT_JINJA_VALUE_H
#define MOE_CHAT_JINJA_VALUE_H

#include "coordinator/chat/jinja/text.h"

#include <jansson.h>

typedef enum {
    JJ_UNDEFINED,
    JJ_NONE,
    JJ_BOOL,
    JJ_INT,
    JJ_FLOAT,
    JJ_STRING,
    JJ_MARKUP, /* what `safe` and `escape` give: a string that escapes whatever is added to it */
    JJ_LIST,
    JJ_TUPLE,
    JJ_VIEW,      /* of a dict's keys, values or items */
    JJ_GENERATOR, /* what `map` and `select` give: true even when empty */
    JJ_DICT,
    JJ_NAMESPACE,
    JJ_LOOP,
    JJ_MACRO,
    JJ_BUILTIN,
} jj_kind;

typedef struct jj_value jj_value;

typedef struct {
    jj_value *items;
    size_t count, capacity;
} jj_list;

/* In the order of insertion. */
typedef struct {
    jj_list keys, values;
} jj_dict;

typedef struct {
    jj_list items;
    size_t index;
    int depth;
    const jj_value *last_changed; /* NULL before the first loop.changed() */
    const struct jj_node *node;
    struct jj_scope *scope; /* around the loop */
} jj_loop;

struct jj_value {
    jj_kind kind;
    union {
        int64_t integer; /* also booleans */
        double real;
        struct {
            jj_text text;     /* for an undefined value, the name that was missing */
            jj_builder *room; /* if not NULL, where the text was built and may go on */
        };
        jj_list *list; /* from JJ_LIST to JJ_GENERATOR */
        jj_dict *dict; /* also namespaces */
        jj_loop *loop;
        struct {
            const struct jj_node *node;
            struct jj_scope *scope;
        } macro;
        struct {
            const struct jj_builtin *row;
            const jj_value *self; /* NULL unless it is a method */
        } builtin;
    };
};

typedef enum {
    JJ_ADD,
    JJ_SUBTRACT,
    JJ_MULTIPLY,
    JJ_DIVIDE,
    JJ_FLOOR_DIVIDE,
    JJ_MODULO,
    JJ_POWER,
    JJ_CONCATENATE,
    JJ_EQUAL,
    JJ_NOT_EQUAL,
    JJ_LESS,
    JJ_LESS_EQUAL,
    JJ_GREATER,
    JJ_GREATER_EQUAL,
    JJ_IN,
    JJ_NOT_IN,
} jj_operator;

static inline jj_value jj_undefined(jj_text name)
{
    return (jj_value){JJ_UNDEFINED, .text = name};
}

static inline jj_value jj_none(void)
{
    return (jj_value){.kind = JJ_NONE};
}

static inline jj_value jj_bool(bool truth)
{
    return (jj_value){JJ_BOOL, .integer = truth};
}

static inline jj_value jj_int(int64_t integer)
{
    return (jj_value){JJ_INT, .integer = integer};
}

static inline jj_value jj_float(double real)
{
    return (jj_value){JJ_FLOAT, .real = real};
}

static inline jj_value jj_string(jj_text text)
{
    return (jj_value){JJ_STRING, .text = text};
}

/* Neither undefined nor none: an optional argument that counts. */
static inline bool jj_is_given(jj_value v)
{
    return v.kind > JJ_NONE;
}

static inline bool jj_is_integer(jj_value v)
{
    return v.kind == JJ_BOOL || v.kind == JJ_INT;
}

static inline bool jj_is_number(jj_value v)
{
    return jj_is_integer(v) || v.kind == JJ_FLOAT;
}

static inline bool jj_is_string(jj_value v)
{
    return v.kind == JJ_STRING || v.kind == JJ_MARKUP;
}

static inline bool jj_is_array(jj_value v)
{
    return v.kind == JJ_LIST || v.kind == JJ_TUPLE;
}

static inline bool jj_has_list(jj_value v)
{
    return v.kind >= JJ_LIST && v.kind <= JJ_GENERATOR;
}

/* value.c */

/* An empty container. */
jj_value jj_new(jj_context *c, jj_kind kind);
jj_value jj_pair(jj_context *c, jj_value first, jj_value second);
void jj_append(jj_context *c, jj_list *list, jj_value item);
void jj_extend(jj_context *c, jj_list *list, jj_list items);

/* NULL if the key is absent. Valid until the dict changes. */
jj_value *jj_dict_find(jj_context *c, const jj_dict *dict, jj_value key);
void jj_dict_set(jj_context *c, jj_dict *dict, jj_value key, jj_value value);

/* The (key, value) tuples, in a container of this kind. */
jj_value jj_dict_items(jj_context *c, const jj_dict *dict, jj_kind kind);

const char *jj_type_name(jj_value v);
bool jj_truth(jj_value v);
size_t jj_length(jj_context *c, jj_value v);

/* What a loop over `v` visits. Do not change the result. */
jj_list jj_iterate(jj_context *c, jj_value v);

/* Fails, saying that `v` is undefined or else that it is not `wanted`. */
noreturn void jj_fail_type(jj_context *c, jj_value v, const char *wanted);

/* These fail for a value of another type. */
void jj_need_defined(jj_context *c, jj_value v);
int64_t jj_need_int(jj_context *c, jj_value v);
double jj_need_number(jj_context *c, jj_value v);
jj_text jj_need_string(jj_context *c, jj_value v);

/* compare.c */

bool jj_equal(jj_context *c, jj_value a, jj_value b);

/* For the operators from JJ_EQUAL on. */
bool jj_compare(jj_context *c, jj_operator op, jj_value a, jj_value b);

/* A new list of `items`, in the stable order of their `keys`. */
jj_value jj_sort(jj_context *c, jj_list items, jj_list keys, bool reverse);

/* arithmetic.c */

/* For the operators before JJ_EQUAL. */
jj_value jj_calculate(jj_context *c, jj_operator op, jj_value a, jj_value b);

/* access.c */

/* v.name prefers a method to an item, and v[key] an item to a method. */
jj_value jj_attribute(jj_context *c, jj_value v, jj_text name);
jj_value jj_item(jj_context *c, jj_value v, jj_value key);
jj_value jj_slice(jj_context *c, jj_value v, jj_value start, jj_value stop, jj_value step);

/* print.c */

jj_text jj_str(jj_context *c, jj_value v);
void jj_put_repr(jj_builder *b, jj_value v);

/* The text of `v` made safe for HTML, unless it is markup already. */
jj_text jj_escape(jj_context *c, jj_value v);

/* format.c */

/* `format % values`, and format.format(*positional, **named). */
jj_text jj_format_percent(jj_context *c, jj_text format, jj_value values);
jj_text jj_format_braces(jj_context *c, jj_text format, jj_list positional, const jj_dict *named);

/* json.c */

typedef struct {
    bool ensure_ascii, sort_keys, is_indented;
    jj_text indent, item_separator, key_separator;
} jj_json_style;

/* As Python's json.dumps. */
void jj_put_json(jj_builder *b, jj_value v, const jj_json_style *style);

typedef struct {
    jj_char mark;                /* for every string, keys included, */
    const char *const *keywords; /* but these, if it is not NULL */
} jj_json_origin;

/* For the input of a render: the limits grow with its size. */
jj_value jj_from_json(jj_context *c, const json_t *json, const jj_json_origin *origin);

#endif
