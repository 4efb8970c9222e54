/* The sixteen levels that IQ4_NL and IQ4_XS share. */
#include "kernels/formats/common.h"

#define IQ4_LEVELS(X) \
    X(-127) X(-104) X(-83) X(-65) X(-49) X(-35) X(-22) X(-10) X(1) X(13) X(25) X(38) X(53) X(69) X(89) X(113)

#if MOE_PLAIN

#define LEVEL(value) value,
static const int8_t levels[16] = {IQ4_LEVELS(LEVEL)};

#else

enum { CODE_MAX = 255, ZERO = WIDE_BIAS };

/* A span whose nibbles are in the four words from `first`. */
INLINE void unpack_levels(lane_block b, int first, vu codes[8])
{
#define LEVEL(value) (uint8_t)((value) + ZERO),
    LEVELS uint8_t levels[16] = {IQ4_LEVELS(LEVEL)};
    MOE_UNROLLED (q, 8)
        codes[q] = lookup16(levels, word(b, first + q % 4) >> q / 4 * 4);
}

#endif
