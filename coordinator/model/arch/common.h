/* Reads a model's config: the keys that all architectures have, and then those of its own. */
#ifndef MOE_MODEL_ARCH_COMMON_H
#define MOE_MODEL_ARCH_COMMON_H

#include "coordinator/model/config/config.h"

/* Borrows `g`. */
moe_status moe_config_read(const moe_gguf *g, moe_config *c, moe_error *err);

#endif
