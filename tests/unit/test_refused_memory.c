/* Each allocation of a request is refused in turn. The answer is then a refusal and never another one, and nothing
 * leaks. */
#include "base/heap.h"
#include "base/json.h"
#include "coordinator/server/openai/completion.h"
#include "tests/unit/sample_service.h"
#include "worker/worker.h"

static const char template[] =
    "{% for t in tools or [] %}{{ t | tojson }} in <tool_call>\n{% endfor %}{% for m in messages %}{{ m.role + ': ' + "
    "(m.content or '') }}{% for c in m.tool_calls or [] %}{{ c.function.arguments.path }}{% endfor %}\n{% endfor %}";

static moe_chat *chat;
static long n_taken, refused_from, refused_to;

static struct {
    bool is_done;
    int status;
    moe_bytes events, body;
} answer;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap asks for these names */
bool __real_moe_quota_take(moe_quota *q, int64_t bytes, int64_t margin, const atomic_bool *cancel);
bool __wrap_moe_quota_take(moe_quota *q, int64_t bytes, int64_t margin, const atomic_bool *cancel);

bool __wrap_moe_quota_take(moe_quota *q, int64_t bytes, int64_t margin, const atomic_bool *cancel)
{
    long number = n_taken++;
    return (number < refused_from || number >= refused_to) && __real_moe_quota_take(q, bytes, margin, cancel);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* Keeps the choices of each object, since its id and times differ from run to run. */
static void keep_choices(moe_bytes *to, const moe_bytes *from)
{
    moe_account *account = moe_account_enter(NULL);
    for (const char *at = moe_bytes_text(from); (at = strstr(at, "\"choices\":")); at++) {
        const char *end = strstr(at, ",\"usage\":{");
        moe_bytes_add(to, at, end ? (size_t)(end - at) : strcspn(at, "\n"));
    }
    for (char *id = to->data; id && (id = strstr(id, "\"id\":\"")); id++)
        memset(id + strlen("\"id\":\""), '0', 9);
    moe_account_enter(account);
}

static void send_events(void *context, moe_bytes *events)
{
    (void)context;
    keep_choices(&answer.events, events);
}

static void finish(void *context, int status, moe_bytes *body)
{
    (void)context;
    answer.is_done = true;
    answer.status = status;
    if (body)
        keep_choices(&answer.body, body);
}

static void ask(moe_endpoint endpoint, const char *text, long from, long to)
{
    moe_bytes_free(&answer.events);
    moe_bytes_free(&answer.body);
    answer.is_done = false;
    n_taken = 0;
    refused_from = from;
    refused_to = to;
    moe_quota *quota = moe_scheduler_quota(service.scheduler);
    moe_account *account = moe_account_open(quota, NULL);
    moe_account_enter(account);
    json_t *body;
    moe_status st = moe_account_check(moe_wire_parse(text, strlen(text), &body, &err), &err);
    if (st == MOE_OK)
        moe_completion_start(&service, endpoint, body, &(moe_sink){.send_events = send_events, .finish = finish});
    else
        finish(NULL, moe_wire_status(st), NULL);
    moe_account_enter(NULL);
    json_decref(body);
    while (!answer.is_done)
        assert_int_equal(moe_scheduler_step(service.scheduler, &err), MOE_OK);
    moe_account_close(account);
    assert_int_equal(quota->used, 0);
}

static void sweep(moe_endpoint endpoint, const char *text)
{
    ask(endpoint, text, 0, 0);
    assert_int_equal(answer.status, 200);
    assert_true(answer.events.length + answer.body.length > 0);
    moe_bytes events = {0};
    moe_bytes_move(&events, &answer.events);
    long count = n_taken;
    assert_true(count > 20);
    for (long i = 0; i < 2 * count; i++) {
        ask(endpoint, text, i / 2, i % 2 ? count : i / 2 + 1);
        assert_int_equal(answer.status, 503);
        assert_true(answer.events.length <= events.length);
        assert_memory_equal(moe_bytes_text(&answer.events), moe_bytes_text(&events), answer.events.length);
    }
    moe_bytes_free(&events);
}

MOE_TEST(a_completion_with_scores)
{
    sweep(MOE_API_TEXT,
          "{\"prompt\":[\"In the <s> beginning\",[5,6]],\"parse_special\":true,\"echo\":true,\"logprobs\":2,"
          "\"max_tokens\":3,\"seed\":1,\"stop\":[\"zz\"],\"logit_bias\":{\"7\":1},\"presence_penalty\":1}");
}

MOE_TEST(a_streamed_chat_in_a_format)
{
    sweep(
        MOE_API_CHAT,
        "{\"messages\":[{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"a\"}]}],\"stream\":true,\"seed\":"
        "1,"
        "\"logprobs\":true,\"max_tokens\":6,\"n\":2,\"response_format\":{\"type\":\"json_object\",\"schema\":{\"type\":"
        "\"object\",\"properties\":{\"a\":{\"enum\":[1.5,\"b\"]},\"c\":{\"pattern\":\"x+\"}},\"required\":[\"a\"]}}}");
}

MOE_TEST(a_chat_with_calls)
{
    sweep(MOE_API_CHAT, "{\"messages\":[{\"role\":\"assistant\",\"tool_calls\":[{\"function\":{\"name\":\"f\","
                        "\"arguments\":\"{\\\"path\\\":"
                        "\\\"x\\\"}\"}}]}],\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"f\",\"strict\":"
                        "true,\"parameters\":{"
                        "\"type\":\"object\",\"properties\":{}}}}],\"tool_choice\":\"required\",\"parallel_tool_"
                        "calls\":false,\"seed\":1,"
                        "\"max_tokens\":48}");
}

static int set_up(void **state)
{
    (void)state;
    int failed = open_service(256, 256, 2) || moe_chat_open(gguf, vocab, template, NULL, &chat, &err);
    service.chat = chat;
    return failed;
}

static int tear_down(void **state)
{
    (void)state;
    moe_bytes_free(&answer.events);
    moe_bytes_free(&answer.body);
    moe_chat_close(chat);
    return close_service();
}

int main(int argc, char **argv)
{
    if (moe_is_worker(argc, argv))
        moe_worker_main(argv);
    moe_heap_start();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_completion_with_scores),
        cmocka_unit_test(a_streamed_chat_in_a_format),
        cmocka_unit_test(a_chat_with_calls),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
