/* Runs a request's choices as jobs. Once they are submitted, only the runtime's thread touches the answer. */
#include "base/clock.h"
#include "coordinator/server/openai/answer.h"
#include "coordinator/server/wire/wire.h"

#include <stdlib.h>
#include <sys/random.h>

static void fail(moe_answer *a, int http_status, const char *message)
{
    if (a->http_status != 200)
        return;
    a->http_status = http_status;
    moe_error_set(&a->error, "%s", message);
}

static void send_events(moe_answer *a)
{
    if (a->out.failed)
        fail(a, 503, "out of memory");
    if (a->http_status == 200 && a->out.length) {
        a->sink.send_events(a->sink.context, &a->out);
        a->has_sent = true;
    }
    moe_bytes_clear(&a->out);
}

static void write_failure(moe_answer *a)
{
    moe_bytes_free(&a->out);
    moe_bytes_puts(&a->out, a->has_sent ? "data: " : "");
    moe_wire_error(&a->out, a->http_status, a->request.error_code, a->error.message);
    moe_bytes_puts(&a->out, a->has_sent ? "\n\n" : "");
}

static void conclude(moe_answer *a)
{
    if (a->http_status == 200)
        (a->request.stream ? moe_write_closing : moe_write_body)(a);
    if (a->out.failed)
        fail(a, 503, "out of memory");
    if (a->http_status != 200)
        write_failure(a);
    if (a->has_sent)
        a->sink.send_events(a->sink.context, &a->out);
    a->sink.finish(a->sink.context, a->http_status, a->has_sent ? NULL : &a->out);

    for (int i = 0; i < a->n_choices; i++) {
        moe_reply_close(a->choices[i].reply);
        moe_bytes_free(&a->choices[i].scores);
    }
    moe_request_free(&a->request);
    moe_bytes_free(&a->out);
    free(a);
}

static moe_status begin(moe_choice *c, moe_error *err)
{
    const moe_request *r = &c->answer->request;
    const moe_vocab *vocab = r->reply.vocab;
    moe_sampling sampling = r->sampling;
    if (sampling.seed >= 0)
        sampling.seed = (int64_t)(((uint64_t)sampling.seed + c->index % r->n) & INT64_MAX);
    MOE_TRY(moe_sampler_open(&sampling, moe_vocab_size(vocab), moe_vocab_end_tokens(vocab), &c->sampler, err));
    moe_sampler_accept_prompt(c->sampler, c->prompt->tokens.ids, c->prompt->tokens.count);
    MOE_TRY(moe_constraint_share(r->constraint, &c->constraint, err));
    MOE_TRY(moe_reply_open(&r->reply, &c->reply, err));
    if (r->stream)
        moe_write_opening(c);
    return MOE_OK;
}

static moe_status take_token(moe_choice *c, const float *logits, int32_t *id, moe_error *err)
{
    const moe_request *r = &c->answer->request;
    if (!c->reply)
        MOE_TRY(begin(c, err));
    *id = moe_sampler_pick_allowed(c->sampler, logits, c->constraint ? moe_constraint_allows : NULL, c->constraint);
    if (*id < 0)
        return moe_fail(err, MOE_EINPUT, "no token can continue the required format; the schema may be too ambiguous");
    c->n_tokens++;
    if (moe_vocab_is_end(r->reply.vocab, *id)) {
        *id = MOE_JOB_STOP;
        return MOE_OK;
    }
    moe_sampler_accept(c->sampler, *id);
    moe_constraint_accept(c->constraint, *id);
    moe_record_score(c, *id, logits);
    moe_deltas deltas;
    MOE_TRY(moe_reply_push(c->reply, *id, &deltas, err));
    if (r->stream)
        moe_write_deltas(c, deltas, false);
    return MOE_OK;
}

static int32_t on_choose(void *context, const float *logits)
{
    moe_choice *c = context;
    moe_answer *a = c->answer;
    moe_error err;
    int32_t id = MOE_JOB_STOP;
    moe_status st = a->http_status == 200 ? take_token(c, logits, &id, &err) : MOE_OK;
    if (st != MOE_OK)
        fail(a, moe_wire_status(st), err.message);
    send_events(a);
    return a->http_status != 200 || moe_reply_stopped(c->reply) ? MOE_JOB_STOP : id;
}

static void on_score(void *context, size_t index, const float *logits)
{
    moe_choice *c = context;
    moe_record_score(c, c->prompt->tokens.ids[index], logits);
}

static moe_status end(moe_choice *c, moe_error *err)
{
    if (!c->reply)
        MOE_TRY(begin(c, err));
    moe_deltas deltas;
    MOE_TRY(moe_reply_finish(c->reply, &deltas, err));
    if (c->answer->request.stream)
        moe_write_deltas(c, deltas, true);
    return MOE_OK;
}

static void on_finish(void *context, const moe_job_result *result)
{
    moe_choice *c = context;
    moe_answer *a = c->answer;
    moe_error err;
    c->result = *result;
    if (result->end == MOE_JOB_FAILED)
        fail(a, result->status == MOE_ENOMEM ? 503 : 500, result->message);
    else if (result->end == MOE_JOB_CANCELLED)
        fail(a, 503, "the request was cancelled");
    else if (a->http_status == 200 && end(c, &err) != MOE_OK)
        fail(a, 503, err.message);
    moe_sampler_close(c->sampler);
    moe_constraint_close(c->constraint);
    send_events(a);
    if (--a->n_running == 0)
        conclude(a);
}

static moe_status submit(moe_answer *a, moe_error *err)
{
    const moe_request *r = &a->request;
    bool scores_prompt = r->echo && r->top_logprobs != MOE_NO_LOGPROBS;
    moe_job jobs[MOE_MAX_CHOICES];
    int count = a->n_running = a->n_choices = r->n_prompts * r->n;
    for (int i = 0; i < count; i++) {
        moe_choice *c = &a->choices[i];
        *c = (moe_choice){.answer = a, .index = i, .prompt = &r->prompts[i / r->n]};
        const moe_tokens *prompt = &c->prompt->tokens;
        if (scores_prompt) {
            c->offset = moe_first_offset(c);
            moe_record_score(c, prompt->ids[0], NULL);
        }
        jobs[i] =
            (moe_job){prompt->ids, prompt->count, r->max_tokens, a->sink.cancel, c, scores_prompt ? on_score : NULL,
                      on_choose,   on_finish};
    }
    return moe_scheduler_submit(a->service->scheduler, jobs, count, err);
}

void moe_completion_start(const moe_service *service, moe_endpoint endpoint, const json_t *body, const moe_sink *sink)
{
    moe_answer *a = calloc(1, sizeof *a);
    if (!a) {
        sink->finish(sink->context, 503, &(moe_bytes){.failed = true});
        return;
    }
    a->service = service;
    a->sink = *sink;
    a->created = time(NULL);
    a->http_status = 200;
    if (getrandom(&a->id, sizeof a->id, GRND_NONBLOCK) != sizeof a->id)
        a->id = moe_now_ns();

    moe_error err;
    moe_status st = moe_request_read(service, endpoint, body, &a->request, &err);
    if (st != MOE_OK)
        fail(a, moe_wire_status(st), err.message);
    else if (a->request.stream && !sink->send_events)
        fail(a, 400, "stream: a batch cannot stream");
    else if (submit(a, &err) != MOE_OK)
        fail(a, 429, err.message);
    else
        return;
    conclude(a);
}
