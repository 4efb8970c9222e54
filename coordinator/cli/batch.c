#include "coordinator/cli/commands.h"

moe_status moe_cmd_batch(const moe_options *o, moe_error *err)
{
    (void)o;
    return moe_fail(err, MOE_EUSAGE, "batch is not built yet");
}
