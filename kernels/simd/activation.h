/* The ways in which a gate acts on its partner. A device compiles this file too. */
#ifndef MOE_KERNELS_SIMD_ACTIVATION_H
#define MOE_KERNELS_SIMD_ACTIVATION_H

typedef enum {
    MOE_SWIGLU,         /* silu(gate) * up */
    MOE_CLAMPED_SWIGLU, /* gpt-oss: g * sigmoid(1.702 g) * (u + 1), with g at most 7 and u within +-7 */
    MOE_GEGLU,          /* gelu(gate) * up, in the tanh form */
    MOE_SIGMOID_GATE,   /* sigmoid(gate) * up */
    MOE_ACTIVATIONS
} moe_activation;

#endif
