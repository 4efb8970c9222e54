/* Reads weights from a model's files, packs them on all threads, and sends them to the device, a few MiB at a time. */
#ifndef MOE_FORWARD_GPU_LOADER_H
#define MOE_FORWARD_GPU_LOADER_H

#include "coordinator/forward/gpu/drivers/driver.h"
#include "coordinator/model/model.h"
#include "coordinator/threads/team.h"

enum { MOE_LOADER_PIECES = 256 };

/* Whole groups of rows: of a matrix of the trunk, or else of what starts at `place`. */
typedef struct {
    moe_address to;
    moe_type type;
    int first_row, rows, cols;
    const moe_matrix *matrix;
    moe_place place;
    size_t at; /* in the loader's buffers */
} moe_load_piece;

/* The owner sets the first five, and zeros the rest. After a failure it does nothing. */
typedef struct {
    const moe_model *model;
    moe_device *device;
    moe_team *team;
    void (*on_progress)(void *context, uint64_t bytes); /* since the last call */
    void *context;

    moe_load_piece pieces[MOE_LOADER_PIECES];
    int n_pieces;
    size_t bytes, capacity;
    uint8_t *stored, *packed;
    _Atomic moe_status status;
    moe_error error;
} moe_loader;

/* `whole` is a matrix of any size. */
void moe_load(moe_loader *l, moe_load_piece whole);

/* Sends what is left, and frees the buffers. */
moe_status moe_loader_finish(moe_loader *l, moe_error *err);

#endif
