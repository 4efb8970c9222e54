/*
 * What the IQ1, IQ2 and IQ3 formats share. An index chooses a codebook entry of four or eight small digits; a digit
 * and a sign bit choose a level.
 */
#include "kernels/formats/common.h"

#ifdef MOE_GPU /* a program is one file */
#include "kernels/codebooks.c"
#else
#include "kernels/codebooks.h"
#endif

/* AVX2 and NEON load whole entries, as levels. AVX-512 and the devices look up digits, with a lane for each row. */
#if MOE_LANES == 4 || MOE_LANES == 8
#define WHOLE_ENTRIES
#include "kernels/simd/lane_pairs.h"
#endif

/*
 * Some formats store seven signs of eight, since the number of minus signs is even, and use the spare bit for something
 * else. Packed, such a word holds all 32 signs, dealt, and the spare bit of entry j flips the sign at bit 10 * j. The
 * parity of each entry's signs then gives the spare bits back.
 */
#define SPARE_BITS 0x40100401U
#ifdef WHOLE_ENTRIES
#define ROTATED(x, n) pick_in_lanes(x, 0x03020100U << (n) | 0x03020100U >> (32 - (n)))
#else
#define ROTATED(x, n) ((x) << (n) | (x) >> (32 - (n)))
#endif
#define DEFINE_SPARE_BITS(type)                   \
    INLINE type spare_bits(type signs)            \
    {                                             \
        signs ^= ROTATED(signs, 16);              \
        signs ^= ROTATED(signs, 8);               \
        return (signs ^ signs >> 1) & SPARE_BITS; \
    }

#if MOE_PLAIN

DEFINE_SPARE_BITS(moe_word)

static inline int digit_of(const uint32_t *entries, int index, int i)
{
    return entries[index] >> (i % 4 * 8 + i / 4 * 4) & 15;
}

static inline int with_parity(int seven_signs)
{
    return seven_signs | __builtin_parity(seven_signs) << 7;
}

/* Decodes one entry of `n` weights; bit i of `signs` negates weight i. */
static inline void decode_entry(const uint32_t *entries, const int8_t *levels, int index, int n, int signs, int8_t *out)
{
    for (int i = 0; i < n; i++)
        out[i] = levels[digit_of(entries, index, i)] * (signs >> i & 1 ? -1 : 1);
}

/* From a word in which each byte is seven signs below a spare bit, and back. */
static inline moe_word arrange_signs(moe_word x)
{
    moe_word signs = x & 0x7f7f7f7f, parity = signs ^ signs << 4, spare = {0};
    parity ^= parity << 2;
    parity ^= parity << 1;
    for (int j = 0; j < 4; j++)
        spare |= (x >> (8 * j + 7) & 1) << 10 * j;
    return deal_bits(signs | (parity & 0x80808080)) ^ spare;
}

static inline moe_word restore_signs(moe_word x)
{
    moe_word spare = spare_bits(x), out = collect_bits(x ^ spare) & 0x7f7f7f7f;
    for (int j = 0; j < 4; j++)
        out |= (spare >> 10 * j & 1) << (8 * j + 7);
    return out;
}

/* From four fields of `bits` bits below four single bits, to each field in its own byte below one of them; and back. */
static inline moe_word spread_fields(moe_word x, int bits)
{
    moe_word out = {0};
    for (int j = 0; j < 4; j++)
        out |= (x >> bits * j & ((1U << bits) - 1)) << 8 * j | (x >> (4 * bits + j) & 1) << (8 * j + bits);
    return out;
}

static inline moe_word gather_fields(moe_word x, int bits)
{
    moe_word out = {0};
    for (int j = 0; j < 4; j++)
        out |= (x >> 8 * j & ((1U << bits) - 1)) << bits * j | (x >> (8 * j + bits) & 1) << (4 * bits + j);
    return out;
}

#else

/*
 * Four indices of each row. Byte j of word `low_word` is the low byte of index j. Its other bits stand in `high` from
 * bit first + j * step, within byte j. With a step other than 8 an index has one such bit, and `high` holds nothing
 * else.
 */
typedef struct {
    int low_word;
    vu high;
    int first, step;
} index_bits;

DEFINE_SPARE_BITS(vu)

INLINE vu true_signs(vu signs)
{
    return signs ^ spare_bits(signs);
}

/* 2 * s + 1 for the four spare bits s of a word of signs. The product lines them up at the top. */
INLINE vu spare_scale(vu signs)
{
    return (spare_bits(signs) * 0x10080402) >> 27 | 1;
}

#endif
