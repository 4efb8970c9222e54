#include "coordinator/cli/commands/commands.h"
#include "coordinator/cli/io/progress.h"
#include "coordinator/cli/run/run.h"
#include "coordinator/experts/pack_file.h"

#include <unistd.h>

static void draw_progress(uint64_t done_bytes, uint64_t total_bytes)
{
    moe_draw_progress("packing", done_bytes, total_bytes);
}

moe_status moe_cmd_pack(moe_run *r, moe_error *err)
{
    if (!r->model->config.experts) {
        fprintf(stderr, "%s has no routed experts, so there is nothing to pack\n", r->gguf->path);
        return MOE_OK;
    }
    MOE_TRY(moe_pack_path(r->options->cache_dir, r->gguf->path, r->pack_path, err));
    moe_experts experts = moe_experts_of(r->model);
    bool draws = isatty(STDERR_FILENO);
    uint64_t bytes;
    moe_status st = moe_pack_write(&experts, r->pack_path, draws ? draw_progress : NULL, &bytes, err);
    if (draws)
        moe_erase_progress();
    if (st == MOE_OK)
        fprintf(stderr, "wrote %.0f MiB to %s\n", bytes * 0x1p-20, r->pack_path);
    return st;
}
