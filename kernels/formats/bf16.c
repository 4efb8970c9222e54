/* BF16: the upper half of an F32. */
#define FORMAT BF16
#include "kernels/formats/common.h"

#if MOE_PLAIN

static float value(const uint8_t *weight)
{
    return moe_float_from_bits(u16_at(weight) << 16);
}

const moe_format FORMAT_NAME = {.value = value};

#else

INLINE vf load_weights(GLOBAL const void *p)
{
    return as_floats(load_u16(p) << 16);
}

#include "kernels/formats/float_matmul.h"
#endif
