/* Finds a layer's routed experts, in every arrangement that files have. */
#ifndef MOE_MODEL_EXPERTS_H
#define MOE_MODEL_EXPERTS_H

#include "coordinator/model/binder.h"

/* Notes where the experts of `b->layer` lie in the files, for the workers. Returns the biases of their down
 * projections, [expert][width], or NULL. */
const float *moe_bind_experts(moe_binder *b);

#endif
