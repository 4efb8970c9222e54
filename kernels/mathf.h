/* Elementary functions built from IEEE basic operations alone. libm's differ between machines; these do not. */
#ifndef MOE_KERNELS_MATHF_H
#define MOE_KERNELS_MATHF_H

/* Relative error under 1e-14. Gives 0 below -708 and infinity above 709. */
double moe_exp(double x);

/* For a finite x > 0. */
double moe_log(double x);

/* exp(rate * softplus(x + bias)) */
float moe_decay(float x, float rate, float bias);

/* For a finite base > 0. */
double moe_pow(double base, double exponent);

/* Absolute error under 1e-9 while |angle| < 1e7. */
void moe_sincos(double angle, double *sine, double *cosine);

#endif
