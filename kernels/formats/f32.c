/* F32: IEEE single precision. */
#define FORMAT F32
#include "kernels/formats/common.h"

#if MOE_PLAIN

static float value(const uint8_t *weight)
{
    return moe_float_from_bits(u32_at(weight));
}

const moe_format FORMAT_NAME = {.value = value};

#else

INLINE vf load_weights(GLOBAL const void *p)
{
    return load(p);
}

#include "kernels/formats/float_matmul.h"
#endif
