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
#define BOOK iq1
#define ENTRY 8
#define DIGIT_CODES 2, 10, 18, 0, 0, 8, 16, 0, 2, 10, 18, 0, 0, 8, 16, 0

INLINE index_bits unpack_indices(lane_block b, int four)
{
    return (index_bits){four, word(b, 8 + four / 2), four % 2 * 4, 8};
}

INLINE vu unpack_signs(lane_block b, int span)
{
    return word(b, 8 + span / 2);
}

#endif
