/*
 * What IQ1_S and IQ1_M share. A weight is d * (2 * scale + 1) * (digit - 1 +- 1/8), which in integers is
 * d / 8 * (2 * scale + 1) * (8 * digit - 8 +- 1).
 *
 * Packed, both start with 32 low index bytes and four words of nibbles: in byte j, for entry j of two spans, three high
 * index bits and one bit more.
 */
#include "kernels/formats/codebook.h"

#if MOE_PLAIN

static inline void decode_ternary(int index, bool minus, int8_t *out)
{
    static const int8_t levels[2][3] = {{-7, 1, 9}, {-9, -1, 7}};
    decode_entry(moe_iq1_entries, levels[minus], index, 8, 0, out);
}

#else

enum { CODE_MAX = 18, ZERO = 9 };

/* With `own_signs`, each entry's nibble has its sign. Otherwise the last one's serves the whole span. */
INLINE void unpack_ternary(lane_block b, int span, bool own_signs, vu codes[8])
{
    LEVELS uint8_t levels[16] = {2, 10, 18, 0, 0, 8, 16, 0, 2, 10, 18, 0, 0, 8, 16, 0};
    vu nibbles = word(b, 8 + span / 2);
    entries found = look_up(CODEBOOK(iq1), word(b, span), nibbles, span % 2 * 4, 8);
    MOE_UNROLLED (q, 8) {
        int sign_at = 8 * (own_signs ? q / 2 : 3) + span % 2 * 4 + 3;
        codes[q] = signed_levels(levels, digits_of_eight(found, q), 2, (vu)((vi)(nibbles << (31 - sign_at)) >> 31), 2);
    }
}

#endif
