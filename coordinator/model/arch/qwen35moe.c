/* Qwen3.5 and 3.6, with or without experts. For text, their sectioned RoPE is the ordinary one. */
#include "coordinator/model/arch/architectures.h"

moe_status moe_arch_qwen35moe(moe_config *c, moe_error *err)
{
    c->delta.tiled = true;
    return moe_arch_qwen3next(c, err);
}
