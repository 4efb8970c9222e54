/* gpt-oss: every other layer slides, heads have sinks, and experts have biases. */
#include "coordinator/model/arch/architectures.h"
#include "coordinator/model/config/rope.h"

moe_status moe_arch_gpt_oss(moe_config *c, moe_error *err)
{
    c->sinks = true;
    c->expert_biases = true;
    c->activation = MOE_CLAMPED_SWIGLU;
    c->renormalise = true;                        /* which makes it a softmax over the chosen alone */
    if (!moe_key_present(c, "rope.scaling.type")) /* as in Ollama's files */
        moe_rope_use_yarn(c->ropes);
    for (int i = 0; i < c->layers; i += 2)
        MOE_TRY(moe_key_int(c, "attention.sliding_window", 1, MOE_MAX_CONTEXT, &c->layer[i].window, err));
    return MOE_OK;
}
