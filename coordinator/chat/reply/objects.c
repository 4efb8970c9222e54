/* Calls that are JSON objects with "name" and "arguments", in either order, alone or in a list. */
#include "base/json.h"
#include "coordinator/chat/reply/parser.h"

#include <string.h>

static moe_reply_state read_member;

static bool key_is(const moe_reply *r, const char *quoted)
{
    return strcmp(moe_bytes_text(&r->call.key), quoted) == 0;
}

static bool leave_object(moe_reply *r)
{
    if (!r->call.named)
        return moe_reply_give_up(r);
    moe_reply_end_call(r);
    r->proving = r->in_list;
    return moe_reply_go(r, r->in_list ? moe_reply_objects : moe_reply_after_call);
}

/* Some models put the arguments in a string, as the API does. */
static bool use_value(moe_reply *r, bool is_arguments)
{
    json_t *value = moe_json_parse(moe_bytes_text(&r->word), r->word.length, JSON_DECODE_ANY, NULL);
    moe_span text = {json_string_value(value), json_string_length(value)};
    bool fits = true;
    if (is_arguments && text.text)
        moe_reply_add_arguments(r, text.text, text.length);
    else if (is_arguments && !json_is_null(value))
        moe_reply_add_arguments(r, r->word.data, r->word.length);
    else if (key_is(r, "\"name\"") && !r->call.named)
        fits = text.text && moe_reply_name_call(r, text);
    json_decref(value);
    moe_bytes_clear(&r->word);
    moe_bytes_clear(&r->call.key);
    return fits ? moe_reply_go(r, read_member) : moe_reply_give_up(r);
}

/* Arguments that are an object go out as they come; other values are collected. */
static bool read_value(moe_reply *r)
{
    moe_json_scan *scan = &r->call.scan;
    moe_span close = moe_marker_trim(r->setup.family->call.close);
    bool is_arguments = key_is(r, "\"arguments\"") || key_is(r, "\"parameters\"");
    while (r->input.length) {
        int found = scan->in_string ? MOE_NO_MARKER : moe_reply_accept(r, &close, 1);
        if (found != MOE_NO_MARKER)
            return found == 0 && moe_reply_give_up(r);
        char byte = r->input.data[0];
        if (!scan->depth && !scan->in_string && (byte == ',' || byte == '}'))
            return use_value(r, is_arguments);
        if (is_arguments && !r->word.length && (scan->depth || byte == '{'))
            moe_reply_add_arguments(r, &byte, 1);
        else
            moe_bytes_add(&r->word, &byte, 1);
        moe_reply_take(r, 1);
        if (moe_json_scan_byte(scan, byte))
            return use_value(r, is_arguments);
    }
    return false;
}

static bool read_colon(moe_reply *r)
{
    r->call.scan = (moe_json_scan){0};
    while (moe_reply_skip_blanks(r) && r->input.data[0] == ':')
        moe_reply_take(r, 1);
    return r->input.length && moe_reply_go(r, read_value);
}

static bool read_key(moe_reply *r)
{
    while (r->input.length) {
        char byte = r->input.data[0];
        moe_bytes_add(&r->call.key, &byte, 1);
        moe_reply_take(r, 1);
        if (moe_json_scan_byte(&r->call.scan, byte))
            return moe_reply_go(r, read_colon);
    }
    return false;
}

static bool read_member(moe_reply *r)
{
    if (!moe_reply_skip_blanks(r))
        return false;
    char byte = r->input.data[0];
    if (byte == '"')
        return moe_reply_go(r, read_key);
    if (byte == ',' || byte == '}')
        moe_reply_take(r, 1);
    return byte == ',' || leave_object(r);
}

bool moe_reply_objects(moe_reply *r)
{
    if (!moe_reply_skip_blanks(r))
        return false;
    char byte = r->input.data[0];
    if (byte != '{' && byte != (r->in_list ? ',' : '[') && !(r->in_list && byte == ']'))
        return moe_reply_give_up(r);
    moe_reply_take(r, 1);
    if (byte == '{')
        return moe_reply_go(r, read_member);
    r->in_list = byte != ']';
    if (r->in_list)
        return true;
    moe_bytes_clear(&r->unproven);
    r->proving = false;
    return moe_reply_go(r, moe_reply_after_call);
}
