#include "coordinator/cli/progress.h"

#include <stdio.h>

enum { BAR_CELLS = 30 };

static int drawn = -1; /* percent */

void moe_draw_progress(const char *verb, uint64_t done_bytes, uint64_t total_bytes)
{
    static const char cells[] = "##############################..............................";
    int percent = done_bytes < total_bytes ? (int)(100 * done_bytes / total_bytes) : 100;
    if (percent != drawn)
        fprintf(stderr, "\r%s [%.*s] %3d%% of %.2f GB", verb, BAR_CELLS, cells + BAR_CELLS - percent * BAR_CELLS / 100,
                percent, total_bytes * 1e-9);
    drawn = percent;
}

void moe_erase_progress(void)
{
    fputs("\r\033[K", stderr);
    drawn = -1;
}
