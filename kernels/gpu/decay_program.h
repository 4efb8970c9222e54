/* DeltaNet's decay. It is a program of its own, since some devices have no doubles. */
#include "kernels/gpu/lanes.h"

#ifdef MOE_OPENCL
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#include "kernels/double_math.h"

KERNEL(decay, moe_gpu_decay, MOE_GPU_THREADS)
{
    GLOBAL float *x = row_at(job.x, GROUP(0), 0);
    for (int i = THREAD; i < job.width; i += THREADS)
        x[i] = decay_of(x[i], AT(const float, job.rate)[i], AT(const float, job.bias)[i]);
}
