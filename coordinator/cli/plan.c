#include "coordinator/cli/commands.h"

moe_status moe_cmd_plan(const moe_options *o, moe_error *err)
{
    (void)o;
    return moe_fail(err, MOE_EUSAGE, "plan is not built yet");
}
