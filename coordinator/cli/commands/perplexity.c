/* As llama-perplexity: the text is cut into chunks of the context's length, and the second half of each is scored. */
#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/io/input.h"
#include "coordinator/cli/io/logit_file.h"
#include "coordinator/cli/run/destination.h"
#include "coordinator/cli/run/run.h"
#include "kernels/mathf.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    double sum, sum_of_squares;
} series;

typedef struct {
    moe_kernels kernels;
    const int32_t *chunk;
    int vocab;
    float *shares, *base_logits; /* [vocab] */
    moe_logit_file saved, base;
    size_t count, same_top;
    series surprise, divergence;
} score;

static void add(series *s, double x)
{
    s->sum += x;
    s->sum_of_squares += x * x;
}

static double standard_error(series s, size_t count)
{
    double mean = s.sum / count;
    return sqrt(fmax(0, s.sum_of_squares / count - mean * mean) / fmax(1, count - 1.0));
}

static int likeliest(const float *logits, int vocab)
{
    int best = 0;
    for (int i = 1; i < vocab; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

/* Fills `shares` with the probabilities, and returns what to take from a logit to get the logarithm of its own. That
 * goes by way of the likeliest token, whose probability cannot underflow. */
static double normalise(score *s, const float *logits, int best)
{
    memcpy(s->shares, logits, s->vocab * sizeof *logits);
    s->kernels.vector.softmax(s->shares, s->vocab);
    return logits[best] - moe_log(s->shares[best]);
}

static moe_status add_row(void *context, size_t index, float *logits, moe_error *err)
{
    score *s = context;
    MOE_TRY(moe_logit_file_row(&s->saved, logits, err));
    int best = likeliest(logits, s->vocab);
    double offset = normalise(s, logits, best);
    add(&s->surprise, offset - logits[s->chunk[index + 1]]);
    s->count++;
    if (!s->base.file)
        return MOE_OK;
    MOE_TRY(moe_logit_file_row(&s->base, s->base_logits, err));
    int base_best = likeliest(s->base_logits, s->vocab);
    double shift = offset - normalise(s, s->base_logits, base_best), divergence = 0;
    for (int i = 0; i < s->vocab; i++)
        divergence += s->shares[i] * ((double)s->base_logits[i] - logits[i] + shift);
    add(&s->divergence, divergence);
    s->same_top += best == base_best;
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

static moe_status score_chunks(moe_run *r, size_t chunks, score *s, moe_error *err)
{
    const moe_options *o = r->options;
    moe_logit_shape shape = {s->vocab, r->context, (uint32_t)chunks};
    if (o->save_logits)
        MOE_TRY(moe_check_destination(o, r->gguf, r->settings.pack_path, "--save-logits", o->save_logits, err));
    if (o->kl_base)
        MOE_TRY(moe_logit_file_open(o->kl_base, shape, &s->base, err));
    MOE_TRY(moe_run_load_sequence(r, r->context, err));
    if (o->save_logits)
        MOE_TRY(moe_logit_file_create(o->save_logits, shape, &s->saved, err));
    moe_kernels_init(&s->kernels, r->settings.isa);
    for (size_t i = 0; i < chunks; i++) {
        int32_t *chunk = r->tokens.ids + i * r->context;
        if (moe_vocab_adds_bos(r->vocab))
            chunk[0] = moe_vocab_bos(r->vocab);
        s->chunk = chunk;
        MOE_TRY(moe_logit_file_begin_chunk(&s->base, chunk, err));
        MOE_TRY(moe_logit_file_begin_chunk(&s->saved, chunk, err));
        moe_sequence_truncate(r->sequence, 0);
        MOE_TRY(moe_run_feed(r, chunk, r->context - 1, r->context / 2, add_row, s, err));
        if (isatty(STDERR_FILENO))
            fprintf(stderr, "\rchunk %zu of %zu: %.4f%s", i + 1, chunks, moe_exp(s->surprise.sum / s->count),
                    i + 1 == chunks ? "\n" : "");
    }
    return MOE_OK;
}

static moe_status report(const moe_run *r, size_t chunks, const score *s, moe_error *err)
{
    double perplexity = moe_exp(s->surprise.sum / s->count), error = perplexity * standard_error(s->surprise, s->count);
    if (!isfinite(error))
        return moe_fail(err, MOE_EINPUT, "%s: the perplexity overflows; the file's weights may be damaged",
                        r->gguf->path);
    if (!r->options->json)
        printf("perplexity %.4f +/- %.4f over %zu tokens in %zu chunks\n", perplexity, error, s->count, chunks);
    json_t *result = json_pack("{sf sf sI sI so}", "perplexity", perplexity, "standard_error", error, "scored_tokens",
                               (json_int_t)s->count, "chunks", (json_int_t)chunks, "memory", moe_run_memory(r));
    if (r->options->kl_base) {
        double mean = s->divergence.sum / s->count, spread = standard_error(s->divergence, s->count);
        double same = (double)s->same_top / s->count;
        if (!r->options->json)
            printf("KL divergence %.6f +/- %.6f; the same top token in %.2f%%\n", mean, spread, 100 * same);
        json_object_update_new(result, json_pack("{sf sf sf}", "kl_divergence", mean, "kl_standard_error", spread,
                                                 "same_top_token", same));
    }
    return moe_run_report(r, result, err);
}

moe_status moe_cmd_perplexity(moe_run *r, moe_error *err)
{
    const moe_options *o = r->options;
    if ((o->save_logits && moe_is_standard_stream(o->save_logits)) ||
        (o->kl_base && moe_is_standard_stream(o->kl_base)))
        return moe_fail(err, MOE_EUSAGE, "--save-logits and --kl-base take a file's name, not -");
    MOE_TRY(read_tokens(r, &r->tokens, err));
    size_t chunks = r->tokens.count / r->context;
    if (o->chunks && (size_t)o->chunks < chunks)
        chunks = o->chunks;
    score s = {.vocab = r->model->vocab, .shares = malloc(2 * sizeof(float) * r->model->vocab)};
    if (!s.shares)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    s.base_logits = s.shares + s.vocab;
    moe_status st = score_chunks(r, chunks, &s, err);
    free(s.shares);
    MOE_TRY(moe_logit_file_close(&s.base, moe_logit_file_close(&s.saved, st, err), err));
    return report(r, chunks, &s, err);
}
