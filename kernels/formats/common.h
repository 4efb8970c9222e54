/*
 * Each format is one file, which defines FORMAT as its name and is compiled once for each instruction set. The scalar
 * build (MOE_PLAIN) gives its moe_format: a plain decoder of the block as GGUF stores it. The other builds, the
 * device's among them, give its matmul: an unpacker of the packed block, followed by shared loops. The two are
 * independent on purpose, so that each checks the other.
 */
#ifndef MOE_KERNELS_FORMATS_COMMON_H
#define MOE_KERNELS_FORMATS_COMMON_H

#ifdef MOE_GPU
#include "kernels/gpu/lanes.h"
#include "kernels/type_list.h"
#else
#include "kernels/format.h"
#include "kernels/pack.h"
#include "kernels/simd/half.h"
#include "kernels/simd/lanes.h"
#endif

#define MOE_PLAIN (MOE_LANES == 1)
#define FORMAT_NAME MOE_PASTE(moe_format_, FORMAT)
#define MATMUL_NAME MOE_FOR_ISA(MOE_PASTE(moe_matmul_, FORMAT))

enum {
    BLOCK = MOE_PASTE(MOE_PASTE(MOE_, FORMAT), _WEIGHTS),
    BYTES = MOE_PASTE(MOE_PASTE(MOE_, FORMAT), _BYTES),
    PACKED_BYTES = BYTES * MOE_GROUP_ROWS,
};

#if MOE_PLAIN

void MATMUL_NAME(const moe_matmul *job)
{
    moe_matmul_reference(MOE_PASTE(MOE_, FORMAT), job);
}

static inline uint32_t u16_at(const uint8_t *p)
{
    return p[0] | p[1] << 8;
}

static inline uint32_t u32_at(const uint8_t *p)
{
    return u16_at(p) | u16_at(p + 2) << 16;
}

static inline float half_at(const uint8_t *p)
{
    return moe_half_to_float(u16_at(p));
}

/* Field `i` of an array of fields `bits` wide, low bits first. */
static inline int field_at(const uint8_t *p, int bits, int i)
{
    return p[i * bits / 8] >> i * bits % 8 & ((1 << bits) - 1);
}

/* Field `i` where each run of `bytes` bytes holds its bytes' lowest fields first, then their next ones, and so on. */
static inline int layered_at(const uint8_t *p, int bits, int bytes, int i)
{
    int per_run = bytes * 8 / bits;
    return p[i / per_run * bytes + i % bytes] >> i % per_run / bytes * bits & ((1 << bits) - 1);
}

/* Moves each bit of a word to the position whose binary digits `a` < `b` are exchanged. */
static inline moe_word swap_digits(moe_word x, int a, int b)
{
    static const uint32_t with_digit[] = {0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00, 0xffff0000};
    int distance = (1 << b) - (1 << a);
    moe_word differing = (x ^ x >> distance) & (with_digit[a] & ~with_digit[b]);
    return x ^ differing ^ differing << distance;
}

/* Dealing sends field i of a word to byte i % 4, so that one shift and one mask yield four consecutive fields. */
static inline moe_word deal_bits(moe_word x)
{
    return swap_digits(swap_digits(swap_digits(swap_digits(x, 0, 3), 1, 4), 0, 1), 0, 2);
}

static inline moe_word collect_bits(moe_word x)
{
    return swap_digits(swap_digits(swap_digits(swap_digits(x, 0, 2), 0, 1), 1, 4), 0, 3);
}

/* For fields of two bits. It is its own inverse. */
static inline moe_word deal_pairs(moe_word x)
{
    return swap_digits(swap_digits(x, 1, 3), 2, 4);
}

#else

/* A packed block, seen from the row in the vector's first lane. */
typedef struct {
    GLOBAL const uint8_t *block;
    int lane;
} lane_block;

/* Words are counted without the block's odd bytes. */
INLINE GLOBAL const uint8_t *word_at(lane_block b, int index)
{
    return b.block + 4 * ((size_t)index * MOE_GROUP_ROWS + b.lane);
}

INLINE vu word(lane_block b, int index)
{
    vu x = load_bits(word_at(b, index));
#if MOE_LANES == 16
    __asm__("" : "+v"(x)); /* there are registers enough, but the compiler would load it again for each field */
#endif
    return x;
}

INLINE GLOBAL const uint8_t *odd_bytes(lane_block b)
{
    return b.block + BYTES / 4 * 4 * MOE_GROUP_ROWS + BYTES % 4 * (size_t)b.lane;
}

INLINE vu shifted(vu x, int from, int to)
{
    return from > to ? x >> (from - to) : x << (to - from);
}

/* In each byte, the `bits` bits at `from`, moved to `to`; the rest is zero. */
INLINE vu byte_fields(vu x, int from, int bits, int to)
{
    return shifted(x, from, to) & ((1U << bits) - 1) * 0x01010101U << to;
}

/* Field `i` of an array of fields `bits` wide that starts at word `first`. */
INLINE vu field(lane_block b, int first, int bits, int i)
{
    return word(b, first + i * bits / 32) >> i * bits % 32 & ((1U << bits) - 1);
}

/* Four consecutive fields from `i` of the array that layered_at() reads, moved to bit `to` of their bytes. */
INLINE vu layered(lane_block b, int first, int bits, int bytes, int i, int to)
{
    int per_run = bytes * 8 / bits;
    return byte_fields(word(b, first + (i / per_run * bytes + i % bytes) / 4), i % per_run / bytes * bits, bits, to);
}

#endif
#endif
