/* As llama-perplexity: the text is cut into chunks of the context's length, and the second half of each is scored. */
#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/io/input.h"
#include "coordinator/cli/run/run.h"
#include "kernels/mathf.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    moe_kernels kernels;
    const int32_t *chunk;
    int vocab;
    size_t count;
    double sum, sum_of_squares; /* of the negative log-likelihoods */
} score;

static moe_status add_surprise(void *context, size_t index, float *logits, moe_error *err)
{
    (void)err;
    score *s = context;
    int best = 0;
    for (int i = 1; i < s->vocab; i++)
        best = logits[i] > logits[best] ? i : best;
    /* By way of the likeliest token, whose probability cannot underflow. */
    double behind = (double)logits[best] - logits[s->chunk[index + 1]];
    s->kernels.vector.softmax(logits, s->vocab);
    double surprise = behind - moe_log(logits[best]);
    s->sum += surprise;
    s->sum_of_squares += surprise * surprise;
    s->count++;
    return MOE_OK;
}

static moe_status read_tokens(moe_run *r, moe_tokens *tokens, moe_error *err)
{
    if (r->context < 3)
        return moe_fail(err, MOE_EUSAGE, "-c: a chunk of %d tokens leaves nothing to score; use at least 3",
                        r->context);
    moe_text text;
    MOE_TRY(moe_run_open_vocab(r, err));
    MOE_TRY(moe_read_prompt(r->options, &text, err));
    moe_status st = moe_tokenize(r->vocab, text.bytes, text.length, MOE_TOKENIZE_BOS, tokens, err);
    free(text.bytes);
    if (st == MOE_OK && tokens->count < (size_t)r->context)
        return moe_fail(err, MOE_EINPUT, "%s has %zu tokens, but a chunk takes %d; use a longer text or lower -c",
                        moe_input_name(r->options->file), tokens->count, r->context);
    return st;
}

moe_status moe_cmd_perplexity(moe_run *r, moe_error *err)
{
    moe_tokens *tokens = &r->tokens;
    MOE_TRY(read_tokens(r, tokens, err));
    MOE_TRY(moe_run_load_sequence(r, r->context, err));
    size_t chunks = tokens->count / r->context;
    if (r->options->chunks && (size_t)r->options->chunks < chunks)
        chunks = r->options->chunks;
    score s = {.vocab = r->model->vocab};
    moe_kernels_init(&s.kernels, r->settings.isa);
    for (size_t i = 0; i < chunks; i++) {
        int32_t *chunk = tokens->ids + i * r->context;
        if (moe_vocab_adds_bos(r->vocab))
            chunk[0] = moe_vocab_bos(r->vocab);
        s.chunk = chunk;
        moe_sequence_truncate(r->sequence, 0);
        MOE_TRY(moe_run_feed(r, chunk, r->context - 1, r->context / 2, add_surprise, &s, err));
        if (isatty(STDERR_FILENO))
            fprintf(stderr, "\rchunk %zu of %zu: %.4f%s", i + 1, chunks, moe_exp(s.sum / s.count),
                    i + 1 == chunks ? "\n" : "");
    }
    double mean = s.sum / s.count, perplexity = moe_exp(mean);
    double error = perplexity * sqrt(fmax(0, s.sum_of_squares / s.count - mean * mean) / fmax(1, s.count - 1.0));
    if (!isfinite(error))
        return moe_fail(err, MOE_EINPUT, "%s: the perplexity overflows; the file's weights may be damaged",
                        r->gguf->path);
    if (!r->options->json)
        printf("perplexity %.4f +/- %.4f over %zu tokens in %zu chunks\n", perplexity, error, s.count, chunks);
    return moe_run_report(r,
                          json_pack("{sf sf sI sI so}", "perplexity", perplexity, "standard_error", error,
                                    "scored_tokens", (json_int_t)s.count, "chunks", (json_int_t)chunks, "memory",
                                    moe_run_memory(r)),
                          err);
}
