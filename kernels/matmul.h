/* A product of packed weights and quantised inputs. */
#ifndef MOE_KERNELS_MATMUL_H
#define MOE_KERNELS_MATMUL_H

#include "kernels/input.h"
#include "kernels/isa.h"

/* Rows that the widest tile covers. Work that is split at multiples of it wastes no lane. */
enum { MOE_STRIP_ROWS = 64 };

/* Inputs that share one pass over the weights: enough to make unpacking cheap, few enough to stay in L2. */
enum { MOE_PASS_INPUTS = 132 };

/* out[i * out_stride + r] = row r of the weights . inputs[i] */
typedef struct {
    const void *weights; /* packed (see pack.h), from the start of a group */
    int rows, cols;
    const void *const *inputs; /* each of the kind that moe_input_kind_of() names */
    int n_inputs;
    float *out;
    size_t out_stride;
    const void *next; /* weights that the caller will read next, to prefetch; or NULL */
} moe_matmul;

typedef void moe_matmul_fn(const moe_matmul *job);

#endif
