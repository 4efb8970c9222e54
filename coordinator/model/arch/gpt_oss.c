/* gpt-oss: every other layer slides, heads have sinks, and experts have biases. */
#include "coordinator/model/arch/architectures.h"
#include "coordinator/model/config/rope.h"

moe_status moe_arch_gpt_oss(moe_config *c, moe_error *err)
{
    c->sinks = true;
    c->expert_biases = true;
    c->activation = MOE_CLAMPED_SWIGLU;
    c->renormalise = true;                     /* which makes it a softmax over the chosen alone */
    if (!moe_key_peek(c, "rope.scaling.type")) /* as in Ollama's files */
        moe_rope_use_yarn(c->ropes);
    if (!moe_key_peek(c, "rope.scaling.yarn_truncate")) /* older converters dropped it */
        c->ropes[0].yarn.truncate = false;

    /* The pattern is a flag for each layer, or the period of the layers that do not slide. */
    int window = 0, period = 2;
    MOE_TRY(moe_key_int(c, "attention.sliding_window", 1, MOE_MAX_CONTEXT, &window, err));
    const moe_gguf_value *pattern = moe_key_peek(c, "attention.sliding_window_pattern");
    if (pattern && !pattern->is_array)
        MOE_TRY(moe_key_int(c, "attention.sliding_window_pattern", 1, MOE_MAX_LAYERS, &period, err));
    for (int i = 0; i < c->layers; i++) {
        int slides = (i + 1) % period != 0;
        if (pattern && pattern->is_array)
            MOE_TRY(moe_key_of_layer(c, "attention.sliding_window_pattern", i, 0, 1, &slides, err));
        c->layer[i].window = slides ? window : 0;
    }
    return MOE_OK;
}
