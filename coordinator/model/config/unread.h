/* Judges the keys that the architecture has not read, since ignoring one could give wrong answers. */
#ifndef MOE_MODEL_CONFIG_UNREAD_H
#define MOE_MODEL_CONFIG_UNREAD_H

#include "coordinator/model/config/config.h"

/* Fails if a key that was not read is known to ask for something other than what `c` describes. */
moe_status moe_refuse_unread_keys(const moe_config *c, moe_error *err);

/* Whether value `index` of the file is under the architecture's prefix, and moerun knows nothing of it. */
bool moe_key_is_unknown(const moe_config *c, int index);

#endif
