#include "coordinator/cli/terminal/interrupt.h"

#include <signal.h>
#include <stddef.h>

static atomic_bool requested; /* any thread may take the signal */

static void on_interrupt(int number)
{
    (void)number;
    requested = true;
}

void moe_interrupt_catch(void)
{
    sigaction(SIGINT, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, NULL);
}

bool moe_interrupted(void)
{
    return requested;
}

const atomic_bool *moe_interrupt_flag(void)
{
    return &requested;
}

void moe_interrupt_clear(void)
{
    requested = false;
}
