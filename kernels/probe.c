/* Loops that find the machine's limits. Compiled once for each instruction set. */
#include "kernels/kernels.h"
#include "kernels/simd/lanes.h"

static uint32_t read_memory(const void *data, size_t bytes, int streams, int prefetch_bytes)
{
    enum { STEP_BYTES = 256 };
    size_t stream_bytes = bytes / streams;
    vu sum = {0};
    for (size_t at = 0; at < stream_bytes; at += STEP_BYTES) {
        for (int s = 0; s < streams; s++) {
            const uint8_t *p = (const uint8_t *)data + s * stream_bytes + at;
            MOE_UNROLLED (line, STEP_BYTES / 64) {
                if (prefetch_bytes)
                    __builtin_prefetch(p + 64 * line + prefetch_bytes);
                sum ^= load_bits(p + 64 * line);
            }
        }
    }
    return lane_max_bits(sum);
}

static uint64_t spin_int8(int rounds, uint32_t *checksum)
{
    enum { CHAINS = 12 };
    vu parts[CHAINS], inputs = splat_bits(*checksum);
    MOE_UNROLLED (i, CHAINS)
        parts[i] = splat_bits(*checksum + i);
    for (int round = 0; round < rounds; round++) {
        MOE_UNROLLED (i, CHAINS) {
#ifdef MOE_SQUARE_DOT
            parts[i] = (vu)vmmlaq_s32((int32x4_t)parts[i], (int8x16_t)parts[i], (int8x16_t)inputs);
#else
            parts[i] = dot_step(parts[i], parts[i], inputs, false); /* feeding back keeps the product in the loop */
#endif
        }
    }
    MOE_UNROLLED (i, CHAINS)
        *checksum ^= lane_max_bits(parts[i]);
#ifdef MOE_SQUARE_DOT
    return (uint64_t)rounds * CHAINS * LANES * 8;
#else
    return (uint64_t)rounds * CHAINS * LANES * 4;
#endif
}

const moe_probe_kernels MOE_FOR_ISA(moe_probe) = {read_memory, spin_int8};
