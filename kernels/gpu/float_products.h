/* The device's matmuls of every float format. Each result is one chain of fused multiply-adds, in column order. */
#include "kernels/gpu/products.h"

INLINE float weight_at(const share *s, int row, int column)
{
    lane_block b = block_of(s, row, min(column, s->blocks - 1));
    return load_weights(b.block + b.lane * BYTES);
}

/* All threads fetch the next panel while 16 of them run the chains over this one. */
KERNEL(multiply_few, moe_gpu_matmul, MOE_GPU_THREADS)
{
    enum { COLUMNS = MOE_GPU_THREADS, STRIDE = COLUMNS + 4, SLICES = MOE_GPU_THREADS / MOE_GROUP_ROWS };
    SHARED float weights[MOE_GROUP_ROWS][STRIDE];
    SHARED float inputs[COLUMNS];
    share s = share_of_few(&job);
    GLOBAL const float *input = row_at(s.x, GROUP(1) / job.sharers, 0);
    int row = THREAD % MOE_GROUP_ROWS, slice = THREAD / MOE_GROUP_ROWS, cols = s.n_inputs ? s.blocks : -COLUMNS;
    float sum = 0, fetched[COLUMNS / SLICES], fetched_input = 0;
    for (int first = -COLUMNS; first < cols; first += COLUMNS) {
        int next = first + COLUMNS, n = slice == 0 && first >= 0 ? min((int)COLUMNS, cols - first) : 0;
        MOE_UNROLLED (i, COLUMNS / SLICES)
            fetched[i] = weight_at(&s, row, next + i * SLICES + slice);
        fetched_input = input[min(next + THREAD, cols - 1)];
        UNROLL(16)
        for (int k = 0; k < n / 4; k++) {
            float4 w = ((LOCAL const float4 *)weights[row])[k], x = ((LOCAL const float4 *)inputs)[k];
            sum = fused(w.w, x.w, fused(w.z, x.z, fused(w.y, x.y, fused(w.x, x.x, sum))));
        }
        for (int k = n / 4 * 4; k < n; k++)
            sum = fused(weights[row][k], inputs[k], sum);
        BARRIER;
        MOE_UNROLLED (i, COLUMNS / SLICES)
            weights[row][i * SLICES + slice] = fetched[i];
        inputs[THREAD] = fetched_input;
        BARRIER;
    }
    write_result(&s, GROUP(1), THREAD, sum);
}

/* A thread has four rows of four inputs. */
KERNEL(multiply_many, moe_gpu_matmul, MOE_GPU_THREADS)
{
    enum { TILE = MOE_GPU_TILE, COLUMNS = 64, EACH = TILE * COLUMNS / MOE_GPU_THREADS };
    SHARED float weights[COLUMNS][TILE];
    SHARED float inputs[TILE][COLUMNS + 1];
    share s = share_of(&job, TILE, GROUP(2));
    int lane = THREAD % TILE, quarter = THREAD / TILE, row = THREAD % 16 * 4, input = THREAD / 16 * 4;
    for (int tile = GROUP(1) * TILE; tile < s.n_inputs; tile += GROUPS(1) * TILE) {
        float sums[4][4] = {{0}};
        int sources[EACH];
        MOE_UNROLLED (i, EACH)
            sources[i] = input_of(&s, tile + quarter * EACH + i) / job.sharers;
        for (int first = 0; first < s.blocks; first += COLUMNS) {
            MOE_UNROLLED (i, EACH) {
                weights[quarter * EACH + i][lane] = weight_at(&s, lane, first + quarter * EACH + i);
                inputs[quarter * EACH + i][lane] = row_at(s.x, sources[i], 0)[min(first + lane, s.blocks - 1)];
            }
            BARRIER;
            UNROLL(8)
            for (int k = 0; k < min((int)COLUMNS, s.blocks - first); k++) {
                MOE_UNROLLED (i, 4)
                    MOE_UNROLLED (r, 4)
                        sums[i][r] = fused(weights[k][row + r], inputs[input + i][k], sums[i][r]);
            }
            BARRIER;
        }
        MOE_UNROLLED (i, 4)
            MOE_UNROLLED (r, 4)
                write_result(&s, tile + input + i, row + r, sums[i][r]);
    }
}
