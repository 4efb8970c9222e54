#include "coordinator/cli/terminal/answer.h"

#include "base/clock.h"
#include "coordinator/cli/terminal/interrupt.h"
#include "coordinator/generate/drafter.h"

#include <stdio.h>

static bool must_end(const moe_run *r, moe_answer *a)
{
    int limit = r->options->n_predict;
    if (moe_interrupted())
        a->end = MOE_END_INTERRUPT;
    else if (a->n_prompt + a->tokens.count >= (size_t)r->context)
        a->end = MOE_END_CONTEXT;
    else if (limit >= 0 && a->tokens.count >= (size_t)limit)
        a->end = MOE_END_LIMIT;
    return a->end != MOE_END_STOP;
}

/* The last pass: a token that was picked, and guesses at those after it. r->logits has a row for each. */
typedef struct {
    moe_tokens text; /* the prompt and the answer */
    moe_drafter drafter;
    int32_t fed[MOE_RUN_LOGIT_ROWS];
    int n_fed, row;
} speculation;

/* Recurrent state cannot be wound back after a wrong guess. */
static int most_guesses(const moe_run *r, const moe_answer *a)
{
    int most = r->options->draft < 0 ? MOE_DEFAULT_DRAFT : r->options->draft;
    int limits[] = {MOE_RUN_LOGIT_ROWS - 1, r->settings.batch - 1, r->context - (int)(a->n_prompt + a->tokens.count)};
    for (int i = 0; i < 3; i++)
        most = limits[i] < most ? limits[i] : most;
    return moe_cache_state_bytes(moe_runtime_cache(r->runtime)) ? 0 : most;
}

static void drop_guesses(moe_run *r, const moe_answer *a)
{
    moe_sequence_truncate(r->sequence, (int)(a->n_prompt + a->n_decoded));
}

/* Makes s->row that of the logits after the latest token. */
static moe_status advance(moe_run *r, speculation *s, moe_answer *a, moe_error *err)
{
    int32_t latest = a->tokens.ids[a->n_decoded];
    if (++s->row >= s->n_fed || s->fed[s->row] != latest) {
        drop_guesses(r, a);
        s->fed[s->row = 0] = latest;
        s->n_fed = 1 + moe_drafter_draft(&s->drafter, &s->text, most_guesses(r, a), s->fed + 1);
        MOE_TRY(moe_run_feed(r, s->fed, s->n_fed, 0, NULL, NULL, err));
    }
    a->n_decoded++;
    return MOE_OK;
}

static moe_status decode(moe_run *r, moe_sampler *sampler, speculation *s, moe_token_sink *sink, void *context,
                         moe_answer *a, moe_error *err)
{
    while (!must_end(r, a)) {
        if (a->tokens.count)
            MOE_TRY(advance(r, s, a, err));
        int32_t id = moe_sampler_pick(sampler, r->logits + (size_t)s->row * r->model->vocab);
        if (moe_vocab_is_end(r->vocab, id))
            break;
        moe_sampler_accept(sampler, id);
        MOE_TRY(moe_tokens_push(&a->tokens, id, err));
        MOE_TRY(moe_tokens_push(&s->text, id, err));
        moe_drafter_observe(&s->drafter, &s->text);
        MOE_TRY(sink(context, id, err));
    }
    return MOE_OK;
}

moe_status moe_answer_decode(moe_run *r, const moe_tokens *prompt, moe_token_sink *sink, void *context, moe_answer *a,
                             moe_error *err)
{
    moe_sampler *sampler;
    MOE_TRY(moe_sampler_open(&r->options->sampling, moe_vocab_size(r->vocab), moe_vocab_end_tokens(r->vocab), &sampler,
                             err));
    moe_sampler_accept_prompt(sampler, prompt->ids, prompt->count);
    a->n_prompt = prompt->count;

    moe_runtime_record(r->runtime, &r->decode);
    uint64_t start = moe_now_ns();
    speculation s = {0};
    moe_status st = MOE_OK;
    for (size_t i = 0; st == MOE_OK && i < prompt->count; i++)
        st = moe_tokens_push(&s.text, prompt->ids[i], err);
    if (st == MOE_OK)
        st = decode(r, sampler, &s, sink, context, a, err);
    drop_guesses(r, a);
    moe_tokens_free(&s.text);
    a->decode_s = moe_seconds_since(start);
    moe_runtime_record(r->runtime, &r->prefill);
    moe_sampler_close(sampler);
    return st;
}

double moe_answer_prefill_rate(const moe_answer *a)
{
    return a->n_prompt > a->n_reused ? (a->n_prompt - a->n_reused) / a->prefill_s : 0;
}

double moe_answer_decode_rate(const moe_answer *a)
{
    return a->n_decoded ? a->n_decoded / a->decode_s : 0;
}

void moe_answer_print_speed(const moe_answer *a)
{
    fprintf(stderr, "prompt: %zu tokens", a->n_prompt);
    if (a->n_reused)
        fprintf(stderr, " (%zu cached)", a->n_reused);
    fprintf(stderr, ", %.1f/s; reply: %zu tokens, %.1f/s%s", moe_answer_prefill_rate(a), a->tokens.count,
            moe_answer_decode_rate(a),
            a->end == MOE_END_CONTEXT     ? ", until the context was full"
            : a->end == MOE_END_INTERRUPT ? ", interrupted"
                                          : "");
}
