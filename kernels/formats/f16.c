/* F16: IEEE half precision. */
#define FORMAT F16
#include "kernels/formats/common.h"

#if MOE_PLAIN

const moe_format FORMAT_NAME = {.value = half_at};

#else

INLINE vf load_weights(GLOBAL const void *p)
{
    return load_halves(p);
}

#include "kernels/formats/float_matmul.h"
#endif
