/* A guest is a host that only serves experts: every rank of an MPI job but the first. */
#ifndef MOE_RUNTIME_GUEST_H
#define MOE_RUNTIME_GUEST_H

#include "coordinator/model/model.h"
#include "coordinator/runtime/settings.h"

/* Holds a share of the experts and runs them, until rank 0 ends the job. */
moe_status moe_serve_as_guest(const moe_model *model, const moe_settings *settings, moe_error *err);

#endif
