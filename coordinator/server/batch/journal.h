/*
 * A batch's file of results, which is also its only record of progress.
 *
 * Each result is one line, appended whole. Its id holds the number and a hash of the input line, so a later run knows
 * what is done, and notices if it has been given another input. A last line that a kill cut short is removed.
 */
#ifndef MOE_SERVER_BATCH_JOURNAL_H
#define MOE_SERVER_BATCH_JOURNAL_H

#include "coordinator/server/wire/wire.h"

typedef struct {
    const char *text;
    size_t length, number; /* counted from 1, blank lines included */
    bool is_done, has_failed;
} moe_batch_line;

/* Starts as {.fd = -1}. */
typedef struct {
    const char *path;
    int fd;
    json_t *custom_ids; /* of the requests that have been run, as the keys of an object */
} moe_journal;

/* Creates or locks the file, and marks the lines that it has results for. It is left alone if it holds anything else.
 * "-", a pipe or a device is only written. The caller closes `j`, after a failure too. */
moe_status moe_journal_open(moe_journal *j, const char *path, moe_batch_line *lines, size_t n_lines, moe_error *err);

/* Adds the start of a line's result, up to and including its id. */
void moe_journal_begin_record(const moe_batch_line *line, moe_bytes *out);

moe_status moe_journal_append(moe_journal *j, const moe_bytes *records, moe_error *err);

/* Waits until all is on the disk. */
moe_status moe_journal_sync(moe_journal *j, moe_error *err);

void moe_journal_close(moe_journal *j);

#endif
