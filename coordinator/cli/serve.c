#include "coordinator/cli/commands.h"

moe_status moe_cmd_serve(const moe_options *o, moe_error *err)
{
    (void)o;
    return moe_fail(err, MOE_EUSAGE, "serve is not built yet");
}
