#include "coordinator/cli/run/ranks.h"

#include "coordinator/cli/run/run.h"
#include "coordinator/runtime/guest.h"

#include <unistd.h>

static moe_status hold_experts(moe_run *r, moe_error *err)
{
    return moe_serve_as_guest(r->model, &r->settings, err);
}

static moe_status run_as_guest(const moe_options *o, moe_handler *handler, moe_error *err)
{
    moe_error cause;
    moe_status st = o->command == MOE_CMD_PACK ? handler(o, &cause) : MOE_OK;
    if (st == MOE_OK)
        st = moe_run_command(o, hold_experts, &cause);
    if (st == MOE_OK) {
        o->link->finish();
        return MOE_OK;
    }
    char name[64] = "";
    gethostname(name, sizeof name - 1);
    return moe_fail(err, st, "rank %d on %s: %s", o->link->rank, name, cause.message);
}

moe_status moe_run_on_ranks(moe_options *o, moe_handler *handler, moe_error *err)
{
    MOE_TRY(moe_link_open(MOE_VERSION, &o->link, err));
    if (o->link && !o->threads && moe_link_is_bound())
        fprintf(stderr, "moerun: warning: mpirun has bound rank %d to some of its host's CPUs; add --bind-to none\n",
                o->link->rank);
    if (o->link && o->link->rank)
        return run_as_guest(o, handler, err);
    MOE_TRY(handler(o, err));
    if (o->link)
        moe_hosts_dismiss(o->link);
    return MOE_OK;
}
