/* Gemma's arguments, {key:<|"|>text<|"|>,n:[1,2]}, as JSON. */
#include "coordinator/chat/reply/parser.h"

#include <string.h>

static bool read_string(moe_reply *r)
{
    moe_span quote = moe_marker_trim(r->setup.family->quote);
    size_t before;
    bool closed = moe_reply_find(r, &quote, 1, &before) == 0;
    moe_reply_add_escaped(r, r->input.data, before);
    moe_reply_take(r, before + (closed ? quote.length : 0));
    if (closed)
        moe_reply_add_arguments(r, "\"", 1);
    return closed && moe_reply_go(r, moe_reply_gemma);
}

/* A bare word is a key if a colon follows it, and else a number or a constant. */
static void put_word(moe_reply *r, bool is_key)
{
    moe_span word = moe_span_trim(moe_bytes_text(&r->word), r->word.length);
    if (is_key && word.length) {
        moe_reply_add_arguments(r, "\"", 1);
        moe_reply_add_escaped(r, word.text, word.length);
        moe_reply_add_arguments(r, "\"", 1);
    } else {
        moe_reply_add_arguments(r, word.text, word.length);
    }
    moe_bytes_clear(&r->word);
}

bool moe_reply_gemma(moe_reply *r)
{
    const moe_span markers[] = {moe_marker_trim(r->setup.family->quote), moe_marker_trim(r->setup.family->call.close)};
    while (r->input.length) {
        int found = moe_reply_accept(r, markers, 2);
        if (found == MOE_UNDECIDED)
            return false;
        if (found != MOE_NO_MARKER) {
            put_word(r, false);
            moe_reply_add_arguments(r, "\"", found == 0);
            return found == 0 ? moe_reply_go(r, read_string) : moe_reply_give_up(r);
        }
        char byte = r->input.data[0];
        moe_reply_take(r, 1);
        if (!byte || !strchr("{}[],:", byte)) {
            moe_bytes_add(&r->word, &byte, 1);
            continue;
        }
        put_word(r, byte == ':');
        moe_reply_add_arguments(r, &byte, 1);
        if (moe_json_scan_byte(&r->call.scan, byte))
            return moe_reply_go(r, moe_reply_after_call);
    }
    if (r->finishing)
        put_word(r, false);
    return false;
}
