#include "coordinator/cli/io/progress.h"

#include <stdio.h>

enum { BAR_CELLS = 30 };

static int drawn = -1; /* percent */

static int share_of(uint64_t done, uint64_t total, int whole)
{
    return done < total ? (int)(whole * done / total) : whole;
}

void moe_draw_bar(uint64_t done, uint64_t total)
{
    static const char cells[] = "##############################..............................";
    fprintf(stderr, "[%.*s]", BAR_CELLS, cells + BAR_CELLS - share_of(done, total, BAR_CELLS));
}

void moe_draw_progress(const char *verb, uint64_t done_bytes, uint64_t total_bytes)
{
    if (drawn == share_of(done_bytes, total_bytes, 100))
        return;
    drawn = share_of(done_bytes, total_bytes, 100);
    fprintf(stderr, "\r%s ", verb);
    moe_draw_bar(done_bytes, total_bytes);
    fprintf(stderr, " %3d%% of %.2f GB", drawn, total_bytes * 1e-9);
}

void moe_erase_progress(void)
{
    fputs("\r\033[K", stderr);
    drawn = -1;
}
