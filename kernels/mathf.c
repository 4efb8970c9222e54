#include "kernels/mathf.h"

#include <math.h> /* only for operations that IEEE 754 defines exactly */

static const double LN2 = 0x1.62e42fefa39efp-1, LN2_REST = 0x1.abc9e3b39803fp-56;
static const double HALF_PI = 0x1.921fb54442d18p+0;

double moe_exp(double x)
{
    static const double inverse_factorial[] = {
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

double moe_log(double x)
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

double moe_pow(double base, double exponent)
{
    return moe_exp(exponent * moe_log(base));
}

void moe_sincos(double angle, double *sine, double *cosine)
{
    double quarters = rint(angle * (1 / HALF_PI));
    double r = fma(-quarters, HALF_PI, angle), q = r * r;
    double s = r + r * q * (-1.0 / 6 + q * (1.0 / 120 + q * (-1.0 / 5040 + q * (1.0 / 362880 - q * (1.0 / 39916800)))));
    double c = 1 + q * (-0.5 + q * (1.0 / 24 + q * (-1.0 / 720 + q * (1.0 / 40320 - q * (1.0 / 3628800)))));
    int quadrant = fabs(quarters) < 0x1p62 ? (int)((long long)quarters & 3) : 0;
    const double around[] = {s, c, -s, -c};
    *sine = around[quadrant];
    *cosine = around[(quadrant + 1) & 3];
}
