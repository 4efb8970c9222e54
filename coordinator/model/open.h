/* Opens a model: reads its config, and gives each of its tensors a role. */
#ifndef MOE_MODEL_OPEN_H
#define MOE_MODEL_OPEN_H

#include "coordinator/model/binder.h"

/* Borrows `g`. `bind_block` fills in a block whose kind and layer are set; it is moe_bind_block of the forward pass. A
 * tensor that is missing, misshapen or without a role is an error, and so is a key that asks for what moerun cannot do.
 */
moe_status moe_model_open(const moe_gguf *g, void (*bind_block)(moe_binder *, moe_block *), moe_model **out,
                          moe_error *err);

/* Accepts NULL. */
void moe_model_close(moe_model *m);

#endif
