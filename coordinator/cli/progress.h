/* A bar on standard error, for a terminal. */
#ifndef MOE_CLI_PROGRESS_H
#define MOE_CLI_PROGRESS_H

#include <stdint.h>

void moe_draw_progress(const char *verb, uint64_t done_bytes, uint64_t total_bytes);
void moe_erase_progress(void);

#endif
