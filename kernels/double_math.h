/* The functions of mathf.h that a device computes too. They use only operations that IEEE 754 defines exactly. */
#ifndef MOE_KERNELS_DOUBLE_MATH_H
#define MOE_KERNELS_DOUBLE_MATH_H

#ifndef MOE_GPU
#include <math.h>
#define INLINE static inline
#endif

#define LN2 0x1.62e42fefa39efp-1
#define LN2_REST 0x1.abc9e3b39803fp-56

INLINE double exp_of(double x)
{
    const double inverse_factorial[] = {
        1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720,
        1.0 / 120,       1.0 / 24,       1.0 / 6,       1.0 / 2,      1,           1};
    if (!(x <= 709))
        return x * INFINITY;
    if (x < -708)
        return 0;
    double n = rint(x * (1 / LN2));
    double r = fma(-n, LN2, x) - n * LN2_REST;
    double sum = 0;
    for (int i = 0; i < 13; i++)
        sum = sum * r + inverse_factorial[i];
    return ldexp(sum, (int)n);
}

INLINE double log_of(double x)
{
    int exponent;
    double m = frexp(x, &exponent);
    if (m < 0.7071) {
        m *= 2;
        exponent--;
    }
    /* ln m = 2 artanh z */
    double z = (m - 1) / (m + 1), sum = 0;
    for (int odd = 23; odd > 0; odd -= 2)
        sum = sum * z * z + 1.0 / odd;
    return exponent * LN2 + 2 * z * sum;
}

INLINE float decay_of(float x, float rate, float bias)
{
    double biased = x + bias, softplus = biased < 20 ? log_of(1 + exp_of(biased)) : biased;
    return (float)exp_of(rate * softplus);
}

#endif
