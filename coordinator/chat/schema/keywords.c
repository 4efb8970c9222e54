/* Which keywords, and which of their combinations, can be enforced. */
#include "coordinator/chat/reply/types.h"
#include "coordinator/chat/schema/compiler.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_ONE_OF = 64, MOST_COUNTED = 16384 };

/* These say nothing about what is valid, or are applied everywhere, as "type" is. */
static const char *const neutral[] = {
    "type",
    "title",
    "description",
    "default",
    "examples",
    "example",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
    "nullable",
    "discriminator",
    "contentMediaType",
    "contentEncoding",
    NULL,
};

/* Each of these must be the only one in its schema that is not neutral. */
static const char *const solitary[] = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf", NULL};

static const char *const typed[] = {
    "properties",
    "required",
    "additionalProperties",
    "items",
    "prefixItems",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "minimum",
    "exclusiveMinimum",
    "maximum",
    "exclusiveMaximum",
    NULL,
};

static bool is_among(const char *word, const char *const *list)
{
    while (*list && strcmp(word, *list) != 0)
        list++;
    return *list;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the value, which its parser has bounded. */
static size_t work_to_compare(const json_t *value)
{
    size_t work = MOE_WORK_ITEM + json_string_length(value);
    const char *key;
    const json_t *part;
    for (size_t i = 0; (part = json_array_get(value, i)); i++)
        work += work_to_compare(part);
    json_object_foreach ((json_t *)value, key, part)
        work += MOE_WORK_LOOKUPS + MOE_WORK_BYTE * strlen(key) + work_to_compare(part);
    return work;
}

static bool are_equal(moe_compiler *c, const json_t *a, const json_t *b)
{
    return moe_compile_spend(c, work_to_compare(a)) && json_equal(a, b);
}

static const json_t *only_value(const json_t *schema)
{
    const json_t *values = json_object_get(schema, "enum");
    return json_array_size(values) == 1 ? json_array_get(values, 0) : json_object_get(schema, "const");
}

static bool differ_in_value(moe_compiler *c, const json_t *a, const json_t *b)
{
    return only_value(a) && only_value(b) && !are_equal(c, only_value(a), only_value(b));
}

/* Whether no value of the `shared` types that is written for `a` satisfies `b`: by constant, or by a property that tags
 * them. */
static bool excludes(moe_compiler *c, const json_t *a, const json_t *b, unsigned shared)
{
    if (!shared || differ_in_value(c, a, b))
        return true;
    const json_t *required = json_object_get(a, "required"), *item;
    for (size_t i = 0; shared == MOE_JSON_OBJECT && (item = json_array_get(required, i)); i++) {
        const char *name = json_string_value(item);
        if (!moe_compile_spend(c, MOE_WORK_LOOKUPS + MOE_WORK_BYTE * json_string_length(item)) ||
            differ_in_value(c, json_object_get(json_object_get(a, "properties"), name),
                            json_object_get(json_object_get(b, "properties"), name)))
            return true;
    }
    return false;
}

static bool are_exclusive(moe_compiler *c, const json_t *list)
{
    const json_t *schemas[MAX_ONE_OF];
    unsigned types[MAX_ONE_OF];
    size_t n = json_array_size(list);
    if (n > MAX_ONE_OF)
        return false;
    for (size_t i = 0; i < n; i++) {
        const json_t *target = moe_compile_target_of(c, json_array_get(list, i));
        schemas[i] = target ? target : json_array_get(list, i);
        types[i] = moe_compile_types_of(c, schemas[i]);
    }
    for (size_t i = 0; i < n; i++)
        for (size_t k = 0; k < n && moe_compile_spend(c, MOE_WORK_LOOKUPS); k++)
            if (i != k && !excludes(c, schemas[i], schemas[k], types[i] & types[k]))
                return false;
    return true;
}

static void check_form(moe_compiler *c, const char *key, const json_t *value)
{
    static const char *const lists[] = {"enum", "anyOf", "oneOf", "allOf", "required", "prefixItems", NULL};
    if (is_among(key, lists) && !json_is_array(value))
        moe_compile_error(c, "'%s' must be an array", key);
    else if (strcmp(key, "properties") == 0 && !json_is_object(value))
        moe_compile_error(c, "'properties' must be an object");
    else if (strcmp(key, "type") == 0 && !moe_json_types_named(value))
        moe_compile_error(c, "'type' must name JSON types, such as \"string\" or [\"integer\", \"null\"]");
    else if (strcmp(key, "allOf") == 0 && json_array_size(value) != 1)
        moe_compile_error(c, "'allOf' is supported with one schema only");
    else if (strcmp(key, "oneOf") == 0 && !are_exclusive(c, value))
        moe_compile_error(
            c, "'oneOf' takes up to %d schemas that differ in type or in a required constant; use 'anyOf'", MAX_ONE_OF);
}

bool moe_check_keywords(moe_compiler *c, const json_t *schema)
{
    const char *key, *previous = NULL;
    const json_t *value, *only = json_object_get(schema, "const");
    json_object_foreach ((json_t *)schema, key, value) {
        if (!moe_compile_spend(c, MOE_WORK_LOOKUPS + MOE_WORK_ITEM * json_array_size(value)))
            return false;
        check_form(c, key, value);
        bool is_idle = (strcmp(key, "uniqueItems") == 0 && json_is_false(value)) ||
                       (strcmp(key, "enum") == 0 && only && are_equal(c, only, json_array_get(value, 0)));
        if (is_idle || is_among(key, neutral) || strncmp(key, "x-", 2) == 0)
            continue;
        if (!is_among(key, solitary) && !is_among(key, typed))
            moe_compile_error(c, "the keyword '%.64s' is not supported", key);
        else if (previous && (is_among(key, solitary) || is_among(previous, solitary)))
            moe_compile_error(c, "'%s' is not supported beside '%.64s'", key, previous);
        previous = key;
    }
    return c->status == MOE_OK;
}

int64_t moe_compile_count(moe_compiler *c, const json_t *schema, const char *keyword, int64_t absent)
{
    const json_t *value = json_object_get(schema, keyword);
    if (json_is_integer(value) && json_integer_value(value) >= 0)
        return absent == MOE_UNBOUNDED ? MIN(json_integer_value(value), MOST_COUNTED) : json_integer_value(value);
    if (value)
        moe_compile_error(c, "'%s' must be a whole number, and not negative", keyword);
    return absent;
}
