/* The back end that runs operations on the coordinator's threads, and experts on the workers. */
#ifndef MOE_FORWARD_CPU_CPU_H
#define MOE_FORWARD_CPU_CPU_H

#include "coordinator/forward/cpu/state.h"

/* The memory that it needs besides the trunk and the scratch memory of a pass. */
size_t moe_cpu_list_bytes(const moe_model *model, const moe_affinity *affinity, int batch);

/* Maps its memory, and the trunk's, whose matrices the caller then loads. Close it after a failure too. */
moe_status moe_cpu_open(const moe_cpu_config *config, moe_cpu_backend **out, moe_error *err);

/* Accepts NULL. */
void moe_cpu_close(moe_cpu_backend *cpu);

#endif
