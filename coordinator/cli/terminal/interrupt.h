/* Ctrl-C as a request that the program looks at when it can. */
#ifndef MOE_CLI_TERMINAL_INTERRUPT_H
#define MOE_CLI_TERMINAL_INTERRUPT_H

#include <stdatomic.h>
#include <stdbool.h>

/* From now on SIGINT does not end the program. System calls go on after it. */
void moe_interrupt_catch(void);

bool moe_interrupted(void);
const atomic_bool *moe_interrupt_flag(void);
void moe_interrupt_clear(void);

#endif
