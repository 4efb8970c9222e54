/* Mixtral, and dense Llama and Mistral models. */
#include "coordinator/model/arch/architectures.h"

moe_status moe_arch_llama(moe_config *c, moe_error *err)
{
    (void)err;
    c->ropes[0].adjacent = true;
    c->renormalise = true;
    return MOE_OK;
}
