#include "coordinator/cli/commands.h"
#include "coordinator/cli/input.h"
#include "coordinator/cli/output.h"
#include "coordinator/cli/run.h"
#include "coordinator/text/utf8.h"
#include "shm/clock.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct {
    moe_tokens prompt, reply;
    moe_sampler *sampler;
    moe_utf8_stream utf8;
    char *piece;
    FILE *out; /* standard output, or with --json a stream into `text` */
    moe_text text;
    bool stopped; /* by the model, not by a limit */
    double prefill_s, decode_s;
} generation;

static moe_status read_prompt(moe_run *r, moe_tokens *prompt, moe_error *err)
{
    const moe_options *o = r->options;
    moe_text text;
    MOE_TRY(moe_run_open_vocab(r, err));
    MOE_TRY(moe_read_prompt(o, &text, err));
    if (!o->prompt && text.length && text.bytes[text.length - 1] == '\n')
        text.length--; /* the editor's or echo's, not the user's; llama.cpp drops it too */
    unsigned flags = MOE_TOKENIZE_BOS | (o->special ? MOE_TOKENIZE_SPECIAL : 0);
    moe_status st = moe_tokenize(r->vocab, text.bytes, text.length, flags, prompt, err);
    free(text.bytes);
    MOE_TRY(st);
    if (!prompt->count)
        return moe_fail(err, MOE_EINPUT,
                        "the prompt is empty, and this model starts from no token of its own; give -p or -f");
    return moe_run_check_length(r, "the prompt", prompt->count, err);
}

static moe_status print(generation *g, size_t length, moe_error *err)
{
    if (fwrite(g->piece, 1, length, g->out) != length && g->out != stdout)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    return moe_output_flush(err);
}

static moe_status decode(moe_run *r, generation *g, moe_error *err)
{
    size_t limit = r->options->n_predict < 0 ? SIZE_MAX : (size_t)r->options->n_predict;
    while (g->reply.count < limit && g->prompt.count + g->reply.count < (size_t)r->context) {
        if (g->reply.count)
            MOE_TRY(moe_run_feed(r, &g->reply.ids[g->reply.count - 1], 1, 0, NULL, NULL, err));
        int32_t id = moe_sampler_pick(g->sampler, r->logits);
        g->stopped = moe_vocab_is_end(r->vocab, id);
        if (g->stopped)
            break;
        moe_sampler_accept(g->sampler, id);
        MOE_TRY(moe_tokens_push(&g->reply, id, err));
        size_t length;
        const char *bytes = moe_vocab_piece(r->vocab, id, &length);
        MOE_TRY(print(g, moe_utf8_push(&g->utf8, bytes, length, g->piece), err));
    }
    return print(g, moe_utf8_flush(&g->utf8, g->piece), err);
}

static moe_status report(const moe_run *r, generation *g, moe_error *err)
{
    double prefill_rate = r->prefill.tokens / g->prefill_s,
           decode_rate = r->decode.tokens ? r->decode.tokens / g->decode_s : 0;
    if (!r->options->json) {
        if (isatty(STDOUT_FILENO))
            putchar('\n');
        MOE_TRY(moe_output_flush(err));
        bool full = !g->stopped && g->prompt.count + g->reply.count >= (size_t)r->context;
        fprintf(stderr, "%sprompt: %zu tokens, %.1f/s; reply: %zu tokens, %.1f/s%s; %s, threads: %d, workers: %d\n",
                isatty(STDERR_FILENO) ? "\n" : "", g->prompt.count, prefill_rate, g->reply.count, decode_rate,
                full ? ", until the context was full" : "", moe_isa_names[r->settings.isa], r->settings.threads,
                r->settings.workers);
        return moe_run_report(r, NULL, err);
    }
    if (fflush(g->out))
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    json_t *tokens = json_array();
    for (size_t i = 0; i < g->reply.count; i++)
        json_array_append_new(tokens, json_integer(g->reply.ids[i]));
    json_t *timings =
        json_pack("{sf sI sf sf sI sf sf}", "load_s", r->load_s, "prefill_tokens", (json_int_t)r->prefill.tokens,
                  "prefill_s", g->prefill_s, "prefill_tok_s", prefill_rate, "decode_tokens",
                  (json_int_t)r->decode.tokens, "decode_s", g->decode_s, "decode_tok_s", decode_rate);
    return moe_run_report(r,
                          json_pack("{so so ss so so}", "text", moe_json_text(g->text.bytes, g->text.length), "tokens",
                                    tokens, "finish_reason", g->stopped ? "stop" : "length", "timings", timings,
                                    "memory", moe_run_memory(r)),
                          err);
}

static moe_status generate(moe_run *r, generation *g, moe_error *err)
{
    const moe_options *o = r->options;
    MOE_TRY(read_prompt(r, &g->prompt, err));
    MOE_TRY(moe_sampler_open(&o->sampling, moe_vocab_size(r->vocab), moe_vocab_end_tokens(r->vocab), &g->sampler, err));
    g->piece = malloc(MOE_UTF8_ROOM(moe_vocab_max_piece(r->vocab)));
    g->out = o->json ? open_memstream(&g->text.bytes, &g->text.length) : stdout;
    if (!g->piece || !g->out)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    MOE_TRY(moe_run_load(r, g->prompt.count, err));
    if (!o->raw && moe_gguf_has(r->gguf, "tokenizer.chat_template"))
        r->settings.on_warning("chat templates are not supported, so the prompt is used as it is; --raw silences this");

    uint64_t start = moe_now_ns();
    MOE_TRY(moe_run_feed(r, g->prompt.ids, g->prompt.count, g->prompt.count - 1, NULL, NULL, err));
    g->prefill_s = moe_seconds_since(start);
    moe_sampler_accept_prompt(g->sampler, g->prompt.ids, g->prompt.count);

    moe_engine_record(r->engine, &r->decode);
    start = moe_now_ns();
    MOE_TRY(decode(r, g, err));
    g->decode_s = moe_seconds_since(start);
    return report(r, g, err);
}

static moe_status command(moe_run *r, moe_error *err)
{
    generation g = {0};
    moe_status st = generate(r, &g, err);
    if (g.out && g.out != stdout)
        fclose(g.out);
    free(g.text.bytes);
    free(g.piece);
    moe_sampler_close(g.sampler);
    moe_tokens_free(&g.prompt);
    moe_tokens_free(&g.reply);
    return st;
}

moe_status moe_cmd_generate(const moe_options *o, moe_error *err)
{
    return moe_run_command(o, command, err);
}
