/*
 * Written by tools/make_codebooks.py; do not edit. The codebooks are Iwan Kawrakow's, from ggml, by way of the gguf
 * Python package (MIT licence, Copyright (c) 2023 Georgi Gerganov).
 */
#ifndef MOE_KERNELS_CODEBOOKS_H
#define MOE_KERNELS_CODEBOOKS_H

#include <stdint.h>

/*
 * An entry is four or eight digits, each the rank of a level. Every codebook stands here in three forms:
 *
 *   entries   one word each; digit i is in byte i % 4, in the low nibble for the first four
 *   planes    a byte of each entry's first half, low bits first; then a byte of each entry's second half
 *   levels    one word each; byte i is the level of digit i, without a sign, and for IQ1 eight times the digit
 */
extern const uint32_t moe_iq1_entries[2048];
extern const uint8_t moe_iq1_planes[4096];
extern const uint64_t moe_iq1_levels[2048];
extern const uint32_t moe_iq2_xxs_entries[256];
extern const uint8_t moe_iq2_xxs_planes[512];
extern const uint64_t moe_iq2_xxs_levels[256];
extern const uint32_t moe_iq2_xs_entries[512];
extern const uint8_t moe_iq2_xs_planes[1024];
extern const uint64_t moe_iq2_xs_levels[512];
extern const uint32_t moe_iq2_s_entries[1024];
extern const uint8_t moe_iq2_s_planes[2048];
extern const uint64_t moe_iq2_s_levels[1024];
extern const uint32_t moe_iq3_xxs_entries[256];
extern const uint8_t moe_iq3_xxs_planes[512];
extern const uint32_t moe_iq3_xxs_levels[256];
extern const uint32_t moe_iq3_s_entries[512];
extern const uint8_t moe_iq3_s_planes[1024];
extern const uint32_t moe_iq3_s_levels[512];

#endif
