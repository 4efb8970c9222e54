#include "kernels/mathf.h"

#include "kernels/double_math.h"

static const double HALF_PI = 0x1.921fb54442d18p+0;

double moe_exp(double x)
{
    return exp_of(x);
}

double moe_log(double x)
{
    return log_of(x);
}

float moe_decay(float x, float rate, float bias)
{
    return decay_of(x, rate, bias);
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
