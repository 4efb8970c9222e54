#include "coordinator/cli/commands.h"

moe_status moe_cmd_template(const moe_options *o, moe_error *err)
{
    (void)o;
    return moe_fail(err, MOE_EUSAGE, "template is not built yet");
}
