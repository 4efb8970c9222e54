/* The three magnitudes that the IQ2 formats share. A weight is d / 8 * (2 * scale + 1) * level. */
#include "kernels/formats/codebook.h"

#if MOE_PLAIN

static const int8_t levels[3] = {8, 25, 43};

#else

enum { CODE_MAX = 86, ZERO = 43 };

INLINE void unpack_entries(entries found, vu signs, vu codes[8])
{
    LEVELS uint8_t levels[16] = {51, 68, 86, 0, 35, 18, 0, 0, 51, 68, 86, 0, 35, 18, 0, 0};
    MOE_UNROLLED (q, 8)
        codes[q] = signed_levels(levels, digits_of_eight(found, q), 2, signs, q);
}

INLINE vf unpack_d(lane_block b)
{
    return load_halves(odd_bytes(b)) * 0.125F;
}

#endif
