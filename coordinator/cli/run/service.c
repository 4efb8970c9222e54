#include "coordinator/cli/run/service.h"

#include "coordinator/cli/io/input.h"

#include <string.h>

moe_status moe_service_open(moe_run *r, moe_run_service *s, moe_error *err)
{
    const moe_options *o = r->options;
    MOE_TRY(moe_run_open_vocab(r, err));
    MOE_TRY(moe_read_chat(o, r->gguf, r->vocab, &s->chat, err));
    snprintf(s->name, sizeof s->name, "%s", basename(o->model));
    char *extension = strrchr(s->name, '.');
    if (extension && strcmp(extension, ".gguf") == 0)
        *extension = '\0';
    s->service = (moe_service){o->alias ? o->alias : s->name, r->context, r->vocab, s->chat, NULL};
    return MOE_OK;
}

/* Under a budget, what prefixes take is missing from the cache of experts. */
static int64_t prefix_cache_bytes(const moe_options *o)
{
    enum { SHARE_OF_BUDGET = 16 };
    if (o->no_prefix_cache || o->prefix_cache)
        return o->no_prefix_cache ? 0 : o->prefix_cache;
    return o->memory_budget ? o->memory_budget / SHARE_OF_BUDGET : -1;
}

moe_status moe_service_load(moe_run *r, int parallel, int max_queue, int stream_rows, moe_run_service *s,
                            moe_error *err)
{
    const moe_options *o = r->options;
    MOE_TRY(moe_run_load(r, SIZE_MAX, err));
    moe_sequence_close(r->sequence);
    r->sequence = NULL;
    moe_scheduler_settings settings = {
        .vocab = r->model->vocab,
        .context = r->context,
        .parallel = parallel,
        .max_queue = max_queue,
        .draft = o->draft,
        /* Where experts come from the disk, a narrow pass takes as long as a wide one. */
        .stream_rows = moe_runtime_placement(r->runtime).resident_share < 1 ? 0 : stream_rows,
        .cache_bytes = prefix_cache_bytes(o),
        .prefill = &r->prefill,
        .decode = &r->decode,
    };
    return moe_scheduler_open(r->runtime, &settings, &s->service.scheduler, err);
}

void moe_service_close(moe_run_service *s)
{
    moe_scheduler_close(s->service.scheduler);
    moe_chat_close(s->chat);
}
