/* Arguments with markers around each key and value. The tool's schema tells which values are strings. */
#include "base/json.h"
#include "coordinator/chat/reply/parser.h"
#include "coordinator/chat/reply/types.h"

#include <string.h>

static void put(moe_reply *r, const char *text)
{
    moe_reply_add_arguments(r, text, strlen(text));
}

static void put_string(moe_reply *r, moe_span text)
{
    put(r, "\"");
    moe_reply_add_escaped(r, text.text, text.length);
    put(r, "\"");
}

/* Qwen's templates teach the model Python's constants. */
static moe_span from_python(moe_span text)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (text.length == strlen(words[i][0]) && memcmp(text.text, words[i][0], text.length) == 0)
            return moe_marker_trim(words[i][1]);
    return text;
}

static void put_collected(moe_reply *r)
{
    moe_span raw = {moe_bytes_text(&r->word), r->word.length}, text = from_python(moe_span_trim(raw.text, raw.length));
    json_t *value = moe_json_parse(text.text, text.length, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (value && (r->call.types & moe_json_type_of(value) || !(r->call.types & MOE_JSON_STRING)))
        moe_reply_add_arguments(r, text.text, text.length);
    else
        put_string(r, raw);
    json_decref(value);
}

/* Where the family puts a value on lines of its own, one newline at each end is no part of it. */
static bool is_on_own_lines(const moe_reply *r)
{
    return r->setup.family->value.close[0] == '\n';
}

static bool read_value(moe_reply *r)
{
    moe_span close = moe_marker_trim(r->setup.family->value.close);
    const moe_span ends[] = {close, {close.text - is_on_own_lines(r), close.length + is_on_own_lines(r)}};
    size_t before;
    int found = moe_reply_find(r, ends, 2, &before);
    if (r->call.is_string)
        moe_reply_add_escaped(r, r->input.data, before);
    else
        moe_bytes_add(&r->word, r->input.data, before);
    moe_reply_take(r, before + (found >= 0 ? ends[found].length : 0));
    if (found < 0) {
        if (r->finishing)
            moe_reply_add_arguments(r, r->word.data, r->word.length);
        return false;
    }
    if (r->call.is_string)
        put(r, "\"");
    else
        put_collected(r);
    moe_bytes_clear(&r->word);
    return moe_reply_go(r, moe_reply_tagged);
}

static bool open_value(moe_reply *r)
{
    const char *marker = r->setup.family->value.open;
    moe_span open = marker ? moe_marker_trim(marker) : (moe_span){"\n", is_on_own_lines(r)};
    if (marker)
        moe_reply_skip_blanks(r);
    return moe_reply_accept(r, &open, 1) != MOE_UNDECIDED && moe_reply_go(r, read_value);
}

static bool read_key(moe_reply *r)
{
    moe_span close = moe_marker_trim(r->setup.family->key.close);
    int found = moe_reply_read_name(r, &close, 1);
    if (found == MOE_UNDECIDED)
        return false;
    moe_reply_take(r, found == 0 ? close.length : 0);
    moe_span key = moe_span_trim(moe_bytes_text(&r->word), r->word.length);
    const json_t *root = r->call.parameters, *properties = json_object_get(root, "properties");
    const json_t *schema = json_object_getn(properties, key.text, key.length);
    r->call.types = moe_schema_types(root, schema ? schema : json_object_get(root, "additionalProperties"));
    r->call.is_string = r->call.types == MOE_JSON_STRING;
    put(r, r->call.has_arguments ? ", " : "{");
    put_string(r, key);
    put(r, r->call.is_string ? ": \"" : ": ");
    moe_bytes_clear(&r->word);
    return moe_reply_go(r, open_value);
}

bool moe_reply_tagged(moe_reply *r)
{
    moe_span open = moe_marker_trim(r->setup.family->key.open);
    bool has_input = moe_reply_skip_blanks(r);
    int found = moe_reply_accept(r, &open, 1);
    if (found == 0)
        return moe_reply_go(r, read_key);
    if (found == MOE_UNDECIDED && (has_input || !r->finishing))
        return false;
    put(r, r->call.has_arguments ? "}" : "{}");
    return moe_reply_go(r, moe_reply_after_call);
}
