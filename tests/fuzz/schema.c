/*
 * A byte that seeds the choices; then a template that names the family, and a request with tools or a response format.
 * A reply is drawn from what the constraint allows. It must meet no dead end, unless the constraint fails and says so,
 * and if it ends it must parse as JSON.
 */
#include "coordinator/chat/schema/constraint.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_STEPS = 300 };

/* Mostly tries what closes a value first, so that replies end. */
static int32_t choose(moe_constraint *c, uint32_t *random)
{
    static const char closing[] = "\"]}<>,";
    *random = *random * 1664525 + 1013904223;
    if (moe_constraint_allows(c, END_TOKEN) && *random >> 30)
        return END_TOKEN;
    for (const char *byte = closing + (*random >> 8) % sizeof closing; *byte; byte++)
        if (moe_constraint_allows(c, FIRST_BYTE + *byte))
            return FIRST_BYTE + *byte;
    for (uint32_t i = 0; i < 256; i++) {
        int32_t id = FIRST_BYTE + (uint8_t)((*random >> 16) + i);
        if (moe_constraint_allows(c, id))
            return id;
    }
    return moe_constraint_allows(c, END_TOKEN) ? END_TOKEN : MOE_NO_TOKEN;
}

static bool holds_json(const json_t *string)
{
    return is_json(json_string_value(string), json_string_length(string));
}

static void check_message(const moe_reply *reply, const moe_reply_setup *setup)
{
    json_t *message = moe_reply_message(reply), *calls = json_object_get(message, "tool_calls");
    REQUIRE(calls || !setup->content_is_json || holds_json(json_object_get(message, "content")));
    for (size_t i = 0; i < json_array_size(calls); i++)
        REQUIRE(holds_json(json_object_get(json_object_get(json_array_get(calls, i), "function"), "arguments")));
    json_decref(message);
}

static void draw_reply(const moe_reply_setup *setup, moe_constraint *c, uint32_t random)
{
    moe_reply *reply;
    moe_deltas deltas;
    moe_error err;
    REQUIRE(moe_reply_open(setup, &reply, &err) == MOE_OK);
    int32_t id = MOE_NO_TOKEN;
    for (int step = 0; step < MAX_STEPS && id != END_TOKEN; step++) {
        id = choose(c, &random);
        if (!is_accepted(moe_constraint_check(c, &err), &err))
            break;
        REQUIRE(id != MOE_NO_TOKEN);
        moe_constraint_accept(c, id);
        REQUIRE(moe_reply_push(reply, id, &deltas, &err) == MOE_OK);
    }
    REQUIRE(moe_reply_finish(reply, &deltas, &err) == MOE_OK);
    if (id == END_TOKEN)
        check_message(reply, setup);
    moe_reply_close(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input in = open_input(data, size);
    unsigned seed = take_byte(&in);
    const moe_reply_family *family = moe_reply_family_of(take_field(&in).bytes);
    json_t *body = json_loads(take_field(&in).bytes, JSON_ALLOW_NUL, NULL);
    moe_reply_setup setup = {plain_vocabulary(), family, .tools = json_object_get(body, "tools")};
    moe_constraint_request request = {json_object_get(body, "response_format"), json_object_get(body, "tool_choice"),
                                      seed & 1};
    moe_constraint *c;
    moe_error err = {""};
    if (is_accepted(moe_constraint_open(&setup, &request, &c, &err), &err) && c)
        draw_reply(&setup, c, seed * 2654435761U);
    moe_constraint_close(c);
    json_decref(body);
    free(in.start);
    return 0;
}
