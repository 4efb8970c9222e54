/* A bar on standard error, for a terminal. */
#ifndef MOE_CLI_IO_PROGRESS_H
#define MOE_CLI_IO_PROGRESS_H

#include <stdint.h>

/* The bar alone, and a whole line with it. */
void moe_draw_bar(uint64_t done, uint64_t total);
void moe_draw_progress(const char *verb, uint64_t done_bytes, uint64_t total_bytes);
void moe_erase_progress(void);

#endif
