/* The three magnitudes that the IQ2 formats share. A weight is d / 8 * (2 * scale + 1) * level. */
#include "kernels/formats/codebook.h"

#if MOE_PLAIN

static const int8_t levels[3] = {8, 25, 43};

#else

enum { CODE_MAX = 86, ZERO = 43 };
#define ENTRY 8
#define DIGIT_CODES 51, 68, 86, 0, 35, 18, 0, 0, 51, 68, 86, 0, 35, 18, 0, 0

INLINE vf unpack_d(lane_block b)
{
    return load_halves(odd_bytes(b)) * 0.125F;
}

#endif
