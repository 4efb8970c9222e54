#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/io/input.h"
#include "coordinator/cli/run/destination.h"
#include "coordinator/cli/run/run.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *path;
    FILE *file;
    int vocab;
} destination;

static moe_status write_failed(const char *path, moe_error *err)
{
    return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s", path, strerror(errno));
}

static moe_status write_row(void *context, size_t index, float *logits, moe_error *err)
{
    (void)index;
    const destination *d = context;
    return fwrite(logits, sizeof *logits, d->vocab, d->file) == (size_t)d->vocab ? MOE_OK : write_failed(d->path, err);
}

static moe_status check_output(const moe_run *r, moe_error *err)
{
    const moe_options *o = r->options;
    if (moe_is_standard_stream(o->output) && (o->json || isatty(STDOUT_FILENO)))
        return moe_fail(err, MOE_EUSAGE, "-o: standard output %s; name a file",
                        o->json ? "is taken by --json" : "is a terminal");
    return moe_is_standard_stream(o->output)
               ? MOE_OK
               : moe_check_destination(o, r->gguf, r->settings.pack_path, "-o", o->output, err);
}

moe_status moe_cmd_logits(moe_run *r, moe_error *err)
{
    moe_tokens *tokens = &r->tokens;
    const moe_options *o = r->options;
    MOE_TRY(check_output(r, err));
    MOE_TRY(moe_read_tokens(o->tokens, r->model->vocab, tokens, err));
    MOE_TRY(moe_run_check_length(r, moe_input_name(o->tokens), tokens->count, err));
    MOE_TRY(moe_run_load_sequence(r, tokens->count, err));

    destination d = {"standard output", stdout, r->model->vocab};
    if (!moe_is_standard_stream(o->output))
        d = (destination){o->output, fopen(o->output, "wbe"), d.vocab};
    if (!d.file)
        return write_failed(d.path, err);
    moe_status st = moe_run_feed(r, tokens->ids, tokens->count, 0, write_row, &d, err);
    if (d.file != stdout && fclose(d.file) && st == MOE_OK)
        st = write_failed(d.path, err);
    MOE_TRY(st);
    return moe_run_report(
        r, json_pack("{sI si so}", "rows", (json_int_t)tokens->count, "columns", d.vocab, "memory", moe_run_memory(r)),
        err);
}
