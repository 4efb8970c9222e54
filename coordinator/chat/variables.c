#include "coordinator/chat/variables.h"

#include "base/json.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    unsigned form, relevant;
    size_t index; /* of the message in hand */
    moe_error *err;
} shaping;

/* Takes over `value`, which is NULL if memory ran out. */
static moe_status set(json_t *object, const char *key, json_t *value, moe_error *err)
{
    return json_object_set_new(object, key, value) ? moe_fail(err, MOE_ENOMEM, "out of memory for the request")
                                                   : MOE_OK;
}

static moe_status fail_message(const shaping *s, const char *cause)
{
    return moe_fail(s->err, MOE_EINPUT, "messages[%zu]: %s", s->index, cause);
}

/* An earlier reply, from another server, may be a refusal. */
static const json_t *text_of(const json_t *part)
{
    const json_t *text = json_object_get(part, "text");
    return text ? text : json_object_get(part, "refusal");
}

/* Frees `text`. */
static moe_status set_text(json_t *object, const char *key, moe_bytes *text, moe_error *err)
{
    json_t *value = text->failed ? NULL : json_stringn(moe_bytes_text(text), text->length);
    moe_bytes_free(text);
    return set(object, key, value, err);
}

static moe_status join_parts(const shaping *s, json_t *message, const json_t *parts)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        const char *type = json_string_value(json_object_get(part, "type"));
        if (type && strcmp(type, "text") != 0 && strcmp(type, "refusal") != 0)
            return moe_fail(s->err, MOE_EINPUT, "messages[%zu]: content of type '%s' is not supported, only text",
                            s->index, type);
        if (!json_is_string(text_of(part)))
            return fail_message(s, "each part of 'content' must be an object with a string 'text'");
    }
    moe_bytes joined = {0};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *text = text_of(json_array_get(parts, i));
        moe_bytes_puts(&joined, i ? "\n" : "");
        moe_bytes_add(&joined, json_string_value(text), json_string_length(text));
    }
    return set_text(message, "content", &joined, s->err);
}

static moe_status shape_content(shaping *s, json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    if (json_is_array(content))
        return join_parts(s, message, content);
    if (!moe_json_is_absent(content))
        return json_is_string(content) ? MOE_OK
                                       : fail_message(s, "'content' must be a string, null or a list of parts");
    s->relevant |= MOE_FORM_EMPTY_CONTENT;
    return s->form & MOE_FORM_EMPTY_CONTENT ? set(message, "content", json_string(""), s->err) : MOE_OK;
}

/* A string that holds no object stays as it is: it may be a model's own broken call, coming back. */
static moe_status shape_arguments(shaping *s, json_t *function)
{
    const json_t *arguments = json_object_get(function, "arguments");
    if (!moe_json_is_absent(arguments) && !json_is_string(arguments) && !json_is_object(arguments))
        return fail_message(s, "a tool call's 'arguments' must be an object, or JSON in a string");
    s->relevant |= MOE_FORM_TEXT_ARGUMENTS;
    bool as_text = s->form & MOE_FORM_TEXT_ARGUMENTS;
    if (json_is_object(arguments)) {
        if (!as_text)
            return MOE_OK;
        moe_bytes text = {0};
        moe_json_dump(&text, arguments, JSON_REAL_PRECISION(15));
        return set_text(function, "arguments", &text, s->err);
    }
    if (json_string_length(arguments) == 0)
        return set(function, "arguments", as_text ? json_string("{}") : json_object(), s->err);
    json_t *parsed =
        as_text ? NULL
                : moe_json_parse(json_string_value(arguments), json_string_length(arguments), JSON_ALLOW_NUL, NULL);
    return parsed ? set(function, "arguments", parsed, s->err) : MOE_OK;
}

static moe_status shape_calls(shaping *s, json_t *message)
{
    json_t *calls = json_object_get(message, "tool_calls");
    if (!moe_json_is_absent(calls) && !json_is_array(calls))
        return fail_message(s, "'tool_calls' must be a list");
    if (json_array_size(calls) == 0) { /* Clients send null or [], and templates take the key for a call. */
        json_object_del(message, "tool_calls");
        return MOE_OK;
    }
    MOE_TRY(set(message, "tool_calls", json_deep_copy(calls), s->err));
    calls = json_object_get(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function");
        function = function ? function : call;
        if (!json_is_string(json_object_get(function, "name")))
            return fail_message(s, "each tool call needs a 'function' with a string 'name'");
        MOE_TRY(shape_arguments(s, function));
    }
    return MOE_OK;
}

static moe_status shape_messages(shaping *s, const json_t *messages, json_t *variables)
{
    if (json_array_size(messages) == 0)
        return moe_fail(s->err, MOE_EINPUT, "'messages' must be a list with at least one message");
    MOE_TRY(set(variables, "messages", json_array(), s->err));
    json_t *shaped = json_object_get(variables, "messages");
    for (s->index = 0; s->index < json_array_size(messages); s->index++) {
        json_t *message = json_array_get(messages, s->index);
        if (!json_is_string(json_object_get(message, "role")))
            return fail_message(s, "must be an object with a string 'role'");
        message = json_copy(message);
        if (json_array_append_new(shaped, message))
            return moe_fail(s->err, MOE_ENOMEM, "out of memory for the request");
        MOE_TRY(shape_content(s, message));
        MOE_TRY(shape_calls(s, message));
    }
    return MOE_OK;
}

static moe_status fill(shaping *s, const json_t *request, json_t *variables)
{
    static const struct {
        const char *key, *wanted;
        json_type type, other_type;
    } fields[] = {
        {"tools", "a list", JSON_ARRAY, JSON_ARRAY},
        {"reasoning_effort", "a string", JSON_STRING, JSON_STRING},
        {"add_generation_prompt", "true or false", JSON_TRUE, JSON_FALSE},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        json_t *value = json_object_get(request, fields[i].key);
        if (moe_json_is_absent(value))
            continue;
        if (json_typeof(value) != fields[i].type && json_typeof(value) != fields[i].other_type)
            return moe_fail(s->err, MOE_EINPUT, "'%s' must be %s", fields[i].key, fields[i].wanted);
        MOE_TRY(set(variables, fields[i].key, json_incref(value), s->err));
    }
    return shape_messages(s, json_object_get(request, "messages"), variables);
}

moe_status moe_request_variables(const json_t *request, unsigned form, json_t **out, unsigned *relevant, moe_error *err)
{
    *out = NULL;
    if (!json_is_object(request))
        return moe_fail(err, MOE_EINPUT, "the request must be a JSON object");
    json_t *extra = json_object_get(request, "chat_template_kwargs");
    if (!moe_json_is_absent(extra) && !json_is_object(extra))
        return moe_fail(err, MOE_EINPUT, "'chat_template_kwargs' must be an object");
    *out = moe_json_is_absent(extra) ? json_object() : json_copy(extra);
    if (!*out)
        return moe_fail(err, MOE_ENOMEM, "out of memory for the request");
    shaping s = {.form = form, .err = err};
    moe_status st = fill(&s, request, *out);
    *relevant = s.relevant;
    return st;
}
