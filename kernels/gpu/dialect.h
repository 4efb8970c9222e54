/*
 * The device kernels are written in what CUDA C++ and OpenCL C 1.2 have in common. This file hides the rest.
 *
 * The build defines MOE_GPU for both, and MOE_OPENCL for the second. Threads come in groups, which share SHARED memory
 * and meet at a BARRIER. Each primitive that uses a special instruction has a plain twin with the same result.
 */
#ifndef MOE_KERNELS_GPU_DIALECT_H
#define MOE_KERNELS_GPU_DIALECT_H

#ifdef MOE_OPENCL

#pragma OPENCL FP_CONTRACT OFF

typedef char int8_t;
typedef uchar uint8_t;
typedef short int16_t;
typedef ushort uint16_t;
typedef int int32_t;
typedef uint uint32_t;
typedef ulong uint64_t;

#define KERNEL(name, job_type, most_threads) __kernel void name(const job_type job)
#define INLINE static inline __attribute__((always_inline))
#define GLOBAL __global
#define LOCAL __local
#define CONSTANT __constant
#define SHARED __local __attribute__((aligned(16)))
#define MOE_CODEBOOK static __constant
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define THREAD ((int)get_local_id(0))
#define THREADS ((int)get_local_size(0))
#define GROUP(axis) ((int)get_group_id(axis))
#define GROUPS(axis) ((int)get_num_groups(axis))
#define UNROLL(times)

#define fused fma
#define as_floats as_float
#define as_bits as_uint
#define count_up atomic_inc
#define fetch_ahead(p) prefetch(p, 1)

INLINE float low_half(uint32_t x)
{
    uint16_t bits = (uint16_t)x;
    return vload_half(0, (const half *)&bits);
}

INLINE void store_half(GLOBAL void *p, float x)
{
    vstore_half_rte(x, 0, (GLOBAL half *)p);
}

#else

#include <math.h>
#include <stdint.h>

/* Leaves registers for two groups on a multiprocessor, so that one computes while the other waits for memory. */
#define BOUNDS(threads) __launch_bounds__(threads, (threads) > 512 ? 1 : 2)
#define KERNEL(name, job_type, most_threads) \
    extern "C" __global__ void BOUNDS(most_threads) name(const __grid_constant__ job_type job)
#define INLINE static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define CONSTANT
#define SHARED __shared__ __align__(16)
#define MOE_CODEBOOK static __device__
#define BARRIER __syncthreads()
#define THREAD ((int)threadIdx.x)
#define THREADS ((int)blockDim.x)
#define GROUP(axis) ((int)((axis) == 0 ? blockIdx.x : (axis) == 1 ? blockIdx.y : blockIdx.z))
#define GROUPS(axis) ((int)((axis) == 0 ? gridDim.x : (axis) == 1 ? gridDim.y : gridDim.z))
#define PRAGMA(text) _Pragma(#text)
#define UNROLL(times) PRAGMA(unroll(times))

#define fused __fmaf_rn
#define as_floats __uint_as_float
#define as_bits __float_as_uint
#define count_up(counter) atomicAdd(counter, 1)
#define fetch_ahead(p) asm volatile("prefetch.global.L2 [%0];" ::"l"(p))

INLINE float low_half(uint32_t x)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)x));
    return value;
}

INLINE void store_half(void *p, float x)
{
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    *(uint16_t *)p = bits;
}

#endif

/* A loop with a bound known at compile time, written out, so that arrays which it indexes live in registers. */
#define MOE_UNROLLED(i, n) \
    UNROLL(64)             \
    for (int i = 0; (i) < (n); (i)++)

/* A pointer from a moe_address. */
#define AT(type, address) ((GLOBAL type *)(address))

#endif
