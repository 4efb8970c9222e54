/* Finds the devices of all drivers, and opens the one that was asked for. */
#ifndef MOE_FORWARD_GPU_DRIVERS_DEVICES_H
#define MOE_FORWARD_GPU_DRIVERS_DEVICES_H

#include "coordinator/forward/gpu/drivers/driver.h"

typedef enum { MOE_DEVICE_CPU, MOE_DEVICE_AUTO, MOE_DEVICE_CUDA, MOE_DEVICE_OPENCL } moe_device_kind;
enum { MOE_BEST_DEVICE = -1, MOE_DRIVERS = 2 };

typedef struct {
    moe_device_kind kind;
    int index; /* among the driver's devices, or MOE_BEST_DEVICE for the GPU with the most memory */
} moe_device_choice;

/* Returns how many there are. `why` is left alone unless a driver fails to start. */
int moe_list_devices(moe_device_info out[MOE_DRIVERS * MOE_MAX_DEVICES], moe_error *why);

/* Gives NULL for the CPU, and under `auto` on a machine without a GPU. A GPU that cannot be used is an error. */
moe_status moe_device_open(moe_device_choice choice, moe_device **out, moe_error *err);

/* Accepts NULL. */
void moe_device_close(moe_device *d);

#endif
