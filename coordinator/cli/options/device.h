/* The names of devices: moerun's own, and those of llama.cpp. */
#ifndef MOE_CLI_OPTIONS_DEVICE_H
#define MOE_CLI_OPTIONS_DEVICE_H

#include "coordinator/forward/gpu/drivers/devices.h"

/* By moe_device_kind. Ends with NULL. */
extern const char *const moe_device_kinds[];

/* Reads auto, cpu, cuda[:N] or opencl[:N], in any letter case. */
bool moe_parse_device(const char *text, moe_device_choice *out);

/* True for what has the form of llama.cpp's names, such as none, Vulkan0 or CUDA0,CUDA1. */
bool moe_is_foreign_device(const char *text);

/* False if moerun has nothing like the list's first device. A GPU becomes a preference, which falls back to the CPU. */
bool moe_map_foreign_device(const char *list, moe_device_choice *out);

#endif
