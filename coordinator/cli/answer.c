#include "coordinator/cli/answer.h"

#include "coordinator/cli/interrupt.h"
#include "shm/clock.h"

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

static moe_status decode(moe_run *r, moe_sampler *sampler, moe_token_sink *sink, void *context, moe_answer *a,
                         moe_error *err)
{
    while (!must_end(r, a)) {
        if (a->tokens.count) {
            MOE_TRY(moe_run_feed(r, &a->tokens.ids[a->n_decoded], 1, 0, NULL, NULL, err));
            a->n_decoded++;
        }
        int32_t id = moe_sampler_pick(sampler, r->logits);
        if (moe_vocab_is_end(r->vocab, id))
            break;
        moe_sampler_accept(sampler, id);
        MOE_TRY(moe_tokens_push(&a->tokens, id, err));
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

    moe_engine_record(r->engine, &r->decode);
    uint64_t start = moe_now_ns();
    moe_status st = decode(r, sampler, sink, context, a, err);
    a->decode_s = moe_seconds_since(start);
    moe_engine_record(r->engine, &r->prefill);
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
