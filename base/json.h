/* Questions about a client's JSON. The value may be NULL. */
#ifndef MOE_BASE_JSON_H
#define MOE_BASE_JSON_H

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

static inline bool moe_json_is_absent(const json_t *value)
{
    return !value || json_is_null(value);
}

static inline bool moe_json_is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && json_string_length(value) == strlen(text) &&
           strcmp(json_string_value(value), text) == 0;
}

#endif
