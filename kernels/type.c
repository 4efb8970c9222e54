#include "kernels/type.h"

#define INFO(name, ...) {#name, __VA_ARGS__},
const moe_type_info moe_types[MOE_TYPE_COUNT] = {MOE_TYPES(INFO)};

moe_type moe_type_from_gguf(uint32_t gguf_id)
{
    moe_type type = 0;
    while (type < MOE_TYPE_COUNT && moe_types[type].gguf_id != gguf_id)
        type++;
    return type;
}

size_t moe_type_row_bytes(moe_type type, size_t cols)
{
    const moe_type_info *t = &moe_types[type];
    return t->row_header_bytes + cols / t->block_weights * t->block_bytes;
}
