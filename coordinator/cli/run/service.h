/* What `serve` and `batch` share: a model behind a scheduler. */
#ifndef MOE_CLI_RUN_SERVICE_H
#define MOE_CLI_RUN_SERVICE_H

#include "coordinator/cli/run/run.h"
#include "coordinator/generate/service.h"

#include <limits.h>

/* Starts as {0}. */
typedef struct {
    moe_service service;
    moe_chat *chat;
    char name[NAME_MAX + 1];
} moe_run_service;

/* Opens the vocabulary and the template. The caller closes `s`, after a failure too. */
moe_status moe_service_open(moe_run *r, moe_run_service *s, moe_error *err);

/* Loads the weights and opens the scheduler, whose other settings come from the model and the options. */
moe_status moe_service_load(moe_run *r, int parallel, int max_queue, int stream_rows, moe_run_service *s,
                            moe_error *err);

void moe_service_close(moe_run_service *s);

#endif
