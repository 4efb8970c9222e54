#include "coordinator/cli/commands/commands.h"

#include <string.h>

static bool is_trusted(const moe_device_info *d)
{
    const moe_driver *driver = strstr(d->id, moe_cuda_driver.name) ? &moe_cuda_driver : &moe_opencl_driver;
    return driver->has_run_on_gpus && !d->is_cpu && !d->flaw;
}

void moe_cmd_list_devices(void)
{
    static const char chosen[] = "--device auto chooses this one";
    moe_device_info all[MOE_DRIVERS * MOE_MAX_DEVICES];
    moe_error why = {""};
    const moe_device_info *end = all + moe_list_devices(all, &why), *best = NULL;
    for (const moe_device_info *d = all; d < end; d++)
        if (is_trusted(d) && (!best || d->memory_bytes > best->memory_bytes))
            best = d;

    printf("%-9s %s\n", "cpu", best ? "used only if named" : chosen);
    for (const moe_device_info *d = all; d < end; d++)
        printf("%-9s %s, %.0f MiB%s; %s%s\n", d->id, d->name, d->memory_bytes * 0x1p-20, d->is_cpu ? ", a CPU" : "",
               d->flaw     ? "cannot be used: "
               : d == best ? chosen
                           : "used only if named",
               d->flaw ? d->flaw : "");
    if (why.message[0])
        fprintf(stderr, "moerun: warning: %s\n", why.message);
}
