#include "coordinator/cli/commands.h"

moe_status moe_cmd_pack(const moe_options *o, moe_error *err)
{
    (void)o;
    return moe_fail(err, MOE_EUSAGE, "pack is not built yet");
}
