/* The architectures that moerun runs. */
#ifndef MOE_MODEL_ARCH_ARCHITECTURES_H
#define MOE_MODEL_ARCH_ARCHITECTURES_H

#include "coordinator/model/config/keys.h"

/*
 * One row for each architecture: its name in files, and the function in this folder that adjusts a config which holds
 * the common keys and defaults.
 */
#define MOE_ARCHITECTURES(X)    \
    X("deepseek2", deepseek2)   \
    X("gemma4", gemma4)         \
    X("glm4moe", glm4moe)       \
    X("glm4moelite", deepseek2) \
    X("gpt-oss", gpt_oss)       \
    X("gptoss", gpt_oss)        \
    X("granitemoe", granitemoe) \
    X("llama", llama)           \
    X("minimax-m2", minimax_m2) \
    X("olmoe", olmoe)           \
    X("qwen2", qwen2moe)        \
    X("qwen2moe", qwen2moe)     \
    X("qwen3", qwen3moe)        \
    X("qwen3moe", qwen3moe)     \
    X("qwen3next", qwen3next)   \
    X("qwen35", qwen35moe)      \
    X("qwen35moe", qwen35moe)

#define MOE_DECLARE_ARCHITECTURE(name, function) moe_status moe_arch_##function(moe_config *c, moe_error *err);
MOE_ARCHITECTURES(MOE_DECLARE_ARCHITECTURE) /* NOLINT(readability-redundant-declaration): rows share functions */

/* Reads the keys that all architectures have, and then those of the file's own. Borrows `g`, and `key_is_read`, which
 * has a false for each of its values. */
moe_status moe_config_read(const moe_gguf *g, bool *key_is_read, moe_config *c, moe_error *err);

#endif
