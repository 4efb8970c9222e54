/* What lies around the experts' matmuls: sorting choices into buckets, and the weighted sum. */
#include "kernels/gpu/lanes.h"

KERNEL(fill_buckets, moe_gpu_buckets, MOE_GPU_THREADS)
{
    SHARED int count;
    GLOBAL int *bucket = AT(int, job.buckets) + (size_t)GROUP(0) * job.bucket_stride;
    if (THREAD == 0)
        count = 0;
    BARRIER;
    for (int choice = THREAD; choice < job.n_choices; choice += THREADS)
        if (AT(const int, job.choices)[choice] == GROUP(0))
            bucket[1 + count_up(&count)] = choice;
    BARRIER;
    if (THREAD == 0)
        *bucket = count;
}

/* In the order of the choices, wherever each ran. The workers' outputs may lie across the bus, so several are fetched
 * at once. */
KERNEL(combine, moe_gpu_combine, MOE_GPU_THREADS)
{
    enum { AHEAD = 8 };
    int i = GROUP(1) * THREADS + THREAD, end = (GROUP(0) + 1) * job.top_k;
    if (i >= job.width)
        return;
    float sum = 0;
    for (int first = end - job.top_k; first < end; first += AHEAD) {
        float outputs[AHEAD], weights[AHEAD];
        int experts[AHEAD];
        MOE_UNROLLED (k, AHEAD) {
            int choice = min(first + k, end - 1);
            experts[k] = AT(const int, job.experts)[choice];
            weights[k] = AT(const float, job.weights)[choice];
            bool is_own = job.table && AT(const moe_address, job.table)[experts[k]];
            outputs[k] =
                AT(const float, is_own ? job.own_outputs : job.workers_outputs)[(size_t)choice * job.width + i];
        }
        MOE_UNROLLED (k, AHEAD) {
            if (first + k < end)
                sum = fused(weights[k], outputs[k], sum);
            if (first + k < end && job.biases)
                sum = fused(weights[k], AT(const float, job.biases)[(size_t)experts[k] * job.width + i], sum);
        }
    }
    row_at(job.x, GROUP(0), 0)[i] = sum;
}
