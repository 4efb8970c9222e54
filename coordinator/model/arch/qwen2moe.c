/* Qwen1.5 and Qwen2, with or without experts. */
#include "coordinator/model/arch/architectures.h"

moe_status moe_arch_qwen2moe(moe_config *c, moe_error *err)
{
    (void)err;
    c->gated_shared_expert = true;
    return MOE_OK;
}
