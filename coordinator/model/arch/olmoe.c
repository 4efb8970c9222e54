/* OLMoE. */
#include "coordinator/model/arch/architectures.h"

moe_status moe_arch_olmoe(moe_config *c, moe_error *err)
{
    (void)err;
    c->qk_norm = MOE_QK_NORM_WHOLE;
    return MOE_OK;
}
