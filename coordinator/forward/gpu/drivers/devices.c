#include "coordinator/forward/gpu/drivers/devices.h"

static const moe_driver *const drivers[MOE_DRIVERS] = {&moe_cuda_driver, &moe_opencl_driver};

int moe_list_devices(moe_device_info out[MOE_DRIVERS * MOE_MAX_DEVICES], moe_error *why)
{
    int n = 0;
    for (int i = 0; i < MOE_DRIVERS; i++)
        n += drivers[i]->list(out + n, why);
    return n;
}

static bool is_better(const moe_device_info *a, const moe_device_info *b)
{
    if (!a->flaw != !b->flaw)
        return !a->flaw;
    return a->is_cpu != b->is_cpu ? b->is_cpu : a->memory_bytes > b->memory_bytes;
}

static moe_status open_with(const moe_driver *driver, moe_device_choice choice, moe_device **out, moe_error *err)
{
    moe_device_info all[MOE_MAX_DEVICES];
    moe_error why = {""};
    bool is_named = choice.kind != MOE_DEVICE_AUTO;
    int n = driver->list(all, &why), index = choice.index >= 0 ? choice.index : 0;
    for (int i = 1; choice.index < 0 && i < n; i++)
        index = is_better(&all[i], &all[index]) ? i : index;
    if (why.message[0])
        return moe_fail(err, MOE_ESYSTEM, "%s", why.message);
    if (!is_named && (!n || (index < n && all[index].is_cpu)))
        return MOE_OK;
    if (index >= n)
        return moe_fail(err, MOE_ESYSTEM, "there is no device %s:%d%s; --list-devices shows those that there are",
                        driver->name, index, n ? "" : ", or no driver for it");
    if (all[index].flaw)
        return moe_fail(err, MOE_ESYSTEM, "cannot use the device %s (%s): %s", all[index].id, all[index].name,
                        all[index].flaw);
    *out = driver->open(index);
    return *out ? moe_device_status(*out, err) : moe_fail(err, MOE_ENOMEM, "out of memory");
}

moe_status moe_device_open(moe_device_choice choice, moe_device **out, moe_error *err)
{
    *out = NULL;
    moe_status st = MOE_OK;
    for (int i = 0; i < MOE_DRIVERS && !*out && st == MOE_OK; i++)
        if (choice.kind == MOE_DEVICE_AUTO ? drivers[i]->has_run_on_gpus : (int)choice.kind == MOE_DEVICE_CUDA + i)
            st = open_with(drivers[i], choice, out, err);
    if (st != MOE_OK) {
        moe_device_close(*out);
        *out = NULL;
    }
    return st;
}

void moe_device_close(moe_device *d)
{
    if (d)
        d->driver->close(d);
}
