#include "coordinator/cli/commands.h"

moe_status moe_cmd_generate(const moe_options *o, moe_error *err)
{
    return moe_fail(err, MOE_EINPUT, "%s: generate is not part of this build", o->model);
}

moe_status moe_cmd_bench(const moe_options *o, moe_error *err)
{
    return moe_fail(err, MOE_EINPUT, "%s: bench is not part of this build", o->model);
}

moe_status moe_cmd_logits(const moe_options *o, moe_error *err)
{
    return moe_fail(err, MOE_EINPUT, "%s: logits is not part of this build", o->model);
}

moe_status moe_cmd_perplexity(const moe_options *o, moe_error *err)
{
    return moe_fail(err, MOE_EINPUT, "%s: perplexity is not part of this build", o->model);
}
