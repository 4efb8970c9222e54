/* Measures the machine's memory bandwidth and int8 peak, on the cores that a model would use. */
#ifndef MOE_RUNTIME_LIMITS_H
#define MOE_RUNTIME_LIMITS_H

#include "coordinator/runtime/local_host.h"

typedef struct {
    double bandwidth_gb_s, int8_gmac_s;
} moe_limits;

/* The caller holds the budget's lock. */
moe_status moe_measure_limits(moe_local_host *h, moe_limits *out, moe_error *err);

#endif
