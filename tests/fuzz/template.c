/* Fields: a Jinja template, and a chat request. Where that is no JSON, one with every kind of message stands in. */
#include "coordinator/chat/chat.h"
#include "tests/fuzz/fuzz.h"

static const char usual_request[] =
    "{\"messages\": [{\"role\": \"system\", \"content\": \" Be brief. </s>\\n\"},"
    " {\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"<s>Où? 🙂\"}]},"
    " {\"role\": \"assistant\", \"content\": null, \"tool_calls\": [{\"function\": {\"name\": \"f\", \"arguments\":"
    " \"{\\\"a\\\": [1, 2.5]}\"}}]}, {\"role\": \"tool\", \"content\": \"<think>a</think>b\"}],"
    " \"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"f\", \"parameters\": {\"properties\": {\"a\": "
    "{}}}}}],"
    " \"chat_template_kwargs\": {\"s\": \"a</s>b\", \"n\": -7, \"x\": 0.5, \"l\": [3, \"a\", null], \"d\": {\"k\": "
    "true}}}";

/* Errs towards yes. */
static bool may_spell_control_tokens(const char *source)
{
    return strpbrk(source, "<\\") || strstr(source, "_token") || strstr(source, "format") || strstr(source, "%c");
}

static void render(const moe_chat *chat, const char *source, const json_t *request)
{
    moe_prompt prompt = {0};
    moe_error err = {""};
    if (is_accepted(moe_chat_render(chat, request, 0, &prompt, &err), &err)) {
        REQUIRE(is_utf8(prompt.text, prompt.length));
        bool may = may_spell_control_tokens(source);
        for (size_t i = 1; !may && i < prompt.tokens.count; i++)
            REQUIRE(prompt.tokens.ids[i] >= FIRST_BYTE);
    }
    moe_prompt_free(&prompt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static json_t *usual;
    usual = usual ? usual : json_loads(usual_request, 0, NULL);
    input in = open_input(data, size);
    const char *source = take_field(&in).bytes;
    json_t *request = json_loads(take_field(&in).bytes, JSON_ALLOW_NUL, NULL);
    moe_chat *chat;
    moe_error err = {""};
    if (is_accepted(moe_chat_open(NULL, plain_vocabulary(), source, NULL, &chat, &err), &err))
        render(chat, source, request ? request : usual);
    moe_chat_close(chat);
    json_decref(request);
    free(in.start);
    return 0;
}
