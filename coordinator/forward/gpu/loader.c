#include "coordinator/forward/gpu/loader.h"

#include "base/numbers.h"
#include "kernels/pack.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { PIECE_BYTES = 256 << 10, BUFFER_BYTES = 16 << 20 };

static size_t bytes_of(const moe_load_piece *p)
{
    return moe_packed_bytes(p->type, p->rows, p->cols);
}

static void read_and_pack(void *context, int index, int core)
{
    (void)core;
    moe_loader *l = context;
    const moe_load_piece *p = &l->pieces[index];
    size_t row_bytes = moe_type_row_bytes(p->type, p->cols);
    moe_error err;
    moe_status none = MOE_OK;
    moe_status st =
        p->matrix ? moe_model_read_matrix(l->model, p->matrix, p->first_row, p->rows, l->stored + p->at, &err)
                  : moe_read_at(p->place.fd, l->model->config.gguf->path, p->place.offset + p->first_row * row_bytes,
                                p->rows * row_bytes, l->stored + p->at, &err);
    if (st == MOE_OK)
        moe_pack(p->type, l->stored + p->at, p->rows, p->cols, l->packed + p->at);
    else if (atomic_compare_exchange_strong(&l->status, &none, st))
        l->error = err;
}

/* The pieces of a matrix go in one copy. Those of two may lie in different allocations, which no copy can span. */
static void send(moe_loader *l)
{
    moe_device *d = l->device;
    moe_team_for(l->team, l->n_pieces, 1, read_and_pack, l);
    for (const moe_load_piece *p = l->pieces, *end = p + l->n_pieces; l->status == MOE_OK && p < end;) {
        moe_copy c = {p->to, moe_host_address(l->packed + p->at), .bytes = bytes_of(p)};
        for (p++; p < end && p->first_row; p++)
            c.bytes += bytes_of(p);
        d->driver->copy(d, MOE_COMPUTE_STREAM, &c);
    }
    d->driver->finish(d, MOE_COMPUTE_STREAM);
    l->status = l->status ? l->status : moe_device_status(d, &l->error);
    l->on_progress(l->context, l->bytes);
    l->n_pieces = 0;
    l->bytes = 0;
}

static void make_room(moe_loader *l, size_t bytes)
{
    if (l->n_pieces == MOE_LOADER_PIECES || (l->n_pieces && l->bytes + bytes > l->capacity))
        send(l);
    if (bytes <= l->capacity)
        return;
    free(l->stored);
    l->capacity = moe_round_up(moe_max(bytes, BUFFER_BYTES), 64);
    l->stored = aligned_alloc(64, 2 * l->capacity);
    if (l->stored)
        l->packed = l->stored + l->capacity;
    else
        l->status = moe_fail(&l->error, MOE_ENOMEM, "out of memory");
}

void moe_load(moe_loader *l, moe_load_piece whole)
{
    int step = MOE_GROUP_ROWS * (int)(1 + PIECE_BYTES / moe_packed_bytes(whole.type, 1, whole.cols));
    for (int row = 0; row < whole.rows && l->status == MOE_OK; row += step) {
        moe_load_piece p = whole;
        p.to += moe_packed_bytes(p.type, row, p.cols);
        p.first_row = row;
        p.rows = (int)moe_min(step, whole.rows - row);
        make_room(l, bytes_of(&p));
        p.at = l->bytes;
        l->bytes += bytes_of(&p);
        l->pieces[l->n_pieces++] = p;
    }
}

moe_status moe_loader_finish(moe_loader *l, moe_error *err)
{
    if (l->status == MOE_OK)
        send(l);
    free(l->stored);
    if (l->status != MOE_OK)
        *err = l->error;
    return l->status;
}
