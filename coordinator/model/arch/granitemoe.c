/* Granite 3 MoE: Mixtral with four scales. */
#include "coordinator/model/arch/architectures.h"

moe_status moe_arch_granitemoe(moe_config *c, moe_error *err)
{
    MOE_TRY(moe_arch_llama(c, err));
    bool rotates = true; /* Granite uses this key as a switch */
    MOE_TRY(moe_key_bool(c, "rope.scaling.finetuned", &rotates, err));
    c->ropes[0].dims = rotates ? c->ropes[0].dims : 0;
    MOE_TRY(moe_key_scale(c, "attention.scale", &c->attention_scale, err));
    MOE_TRY(moe_key_scale(c, "embedding_scale", &c->embedding_scale, err));
    MOE_TRY(moe_key_scale(c, "residual_scale", &c->residual_scale, err));
    return moe_key_scale(c, "logit_scale", &c->logit_divisor, err);
}
