/* Translates a request's events. Once it is submitted, only the runtime's thread touches the answer. */
#include "coordinator/server/openai/completion.h"

#include "base/clock.h"
#include "base/heap.h"
#include "coordinator/server/openai/answer.h"
#include "coordinator/server/openai/error.h"

#include <sys/random.h>

static void fail(moe_answer *a, int http_status, const char *message)
{
    if (a->http_status != 200)
        return;
    a->http_status = http_status;
    moe_error_set(&a->error, "%s", message);
}

static void write_failure(moe_answer *a)
{
    moe_bytes_free(&a->out);
    moe_bytes_puts(&a->out, a->has_sent ? "data: " : "");
    moe_openai_error(&a->out, a->http_status, a->request.error_code, a->error.message);
    moe_bytes_puts(&a->out, a->has_sent ? "\n\n" : "");
}

/* Fails the answer if `st` says so, or if it has been refused memory. */
static void check(moe_answer *a, moe_status st, moe_error *err)
{
    st = moe_account_check(st, err);
    if (st != MOE_OK)
        fail(a, moe_wire_status(st), err->message);
}

/* Sends the rest of the answer or its failure, and frees it. The sink may close the account, so that is left first. */
static void conclude(moe_answer *a)
{
    check(a, a->out.failed ? MOE_ENOMEM : MOE_OK, &(moe_error){"out of memory"});
    moe_account_enter(NULL);
    if (a->http_status != 200)
        write_failure(a);
    if (a->has_sent)
        a->sink.send_events(a->sink.context, &a->out);
    a->sink.finish(a->sink.context, a->http_status, a->has_sent ? NULL : &a->out);

    for (int i = 0; i < a->n_choices; i++) {
        json_decref(a->choices[i].message);
        for (int column = 0; column < MOE_SCORE_COLUMNS; column++)
            moe_bytes_free(&a->choices[i].columns[column]);
    }
    moe_free(a->choices);
    moe_openai_request_free(&a->request);
    moe_bytes_free(&a->out);
    moe_free(a);
}

/* A stream begins only with a reply, so that earlier failures still get an HTTP status of their own. */
static void begin_reply(moe_choice *c)
{
    if (c->answer->request.stream && !c->has_begun)
        moe_write_opening(c);
    c->has_begun = true;
}

static void end_reply(moe_choice *c, moe_finish_reason reason, const moe_reply *reply)
{
    if (reason == MOE_FINISH_CANCELLED) {
        fail(c->answer, 503, "the request was cancelled");
        return;
    }
    begin_reply(c);
    c->finish_reason = reason == MOE_FINISH_MAX_TOKENS || reason == MOE_FINISH_CONTEXT ? "\"length\""
                       : moe_reply_call_count(reply)                                   ? "\"tool_calls\""
                                                                                       : "\"stop\"";
    if (c->answer->request.stream)
        moe_write_delta(c, NULL);
    else
        c->message = moe_reply_message(reply);
}

static moe_status on_event(void *context, const moe_gen_event *e, moe_error *err)
{
    moe_answer *a = context;
    moe_choice *c = &a->choices[e->choice];
    switch (e->kind) {
    case MOE_GEN_PROGRESS:
        break;
    case MOE_GEN_PROMPT_SCORE:
        moe_record_scores(c, e->token.scores);
        break;
    case MOE_GEN_TOKEN:
        begin_reply(c);
        moe_record_scores(c, e->token.scores);
        break;
    case MOE_GEN_DELTA:
        if (a->request.stream)
            moe_write_delta(c, &e->delta);
        break;
    case MOE_GEN_END:
        end_reply(c, e->end.reason, e->end.reply);
        break;
    case MOE_GEN_DONE:
        if (e->done.status != MOE_OK)
            fail(a, moe_wire_status(e->done.status), e->done.message);
        if (a->http_status == 200)
            (a->request.stream ? moe_write_closing : moe_write_body)(a, &e->done.usage);
        conclude(a);
        return MOE_OK;
    }
    if (a->out.failed)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    if (a->http_status == 200 && a->out.length) {
        a->sink.send_events(a->sink.context, &a->out);
        a->has_sent = true;
    }
    moe_bytes_clear(&a->out);
    return MOE_OK;
}

static moe_status submit(moe_answer *a, moe_error *err)
{
    const moe_request *r = &a->request.neutral;
    const json_t *echoed = a->request.echoed;
    a->choices = moe_calloc((size_t)r->n_prompts * r->n, sizeof *a->choices);
    if (!a->choices)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    a->n_choices = r->n_prompts * r->n;
    for (int i = 0; i < a->n_choices; i++) {
        const json_t *given = json_is_array(echoed) ? json_array_get(echoed, i / r->n) : echoed;
        a->choices[i] =
            (moe_choice){a, i, &r->prompts[i / r->n], json_is_string(given) ? given : NULL, .finish_reason = "null"};
        if (r->score_prompt)
            moe_begin_scores(&a->choices[i]);
    }
    return moe_generate(a->service, r, &(moe_gen_listener){on_event, a, a->sink.cancel, a->sink.arrived_ns}, err);
}

void moe_completion_start(const moe_service *service, moe_endpoint endpoint, const json_t *body, const moe_sink *sink)
{
    moe_answer *a = moe_calloc(1, sizeof *a);
    if (!a) {
        moe_account_enter(NULL);
        sink->finish(sink->context, 503, &(moe_bytes){.failed = true});
        return;
    }
    a->service = service;
    a->sink = *sink;
    a->created = time(NULL);
    a->http_status = 200;
    if (getrandom(&a->id, sizeof a->id, GRND_NONBLOCK) != sizeof a->id)
        a->id = moe_now_ns();

    moe_error err = {""};
    check(a, moe_openai_request_read(service, endpoint, body, &a->request, &err), &err);
    if (a->request.stream && !sink->send_events)
        fail(a, 400, "stream: a batch cannot stream");
    if (a->http_status == 200 && submit(a, &err) == MOE_OK)
        return;
    check(a, MOE_OK, &err);
    fail(a, 429, err.message);
    conclude(a);
}
