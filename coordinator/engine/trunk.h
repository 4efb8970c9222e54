/* The packed matrices of the trunk. Each is a list of row ranges, one in the memory of each domain. */
#ifndef MOE_ENGINE_TRUNK_H
#define MOE_ENGINE_TRUNK_H

#include "coordinator/engine/team.h"
#include "coordinator/model/model.h"
#include "kernels/kernels.h"

enum { MOE_MAX_FUSED = 3 };

/* out[i * out_stride ...] = matrix * inputs[i] + bias */
typedef struct {
    const moe_matrix *matrix;
    const void *const *inputs;
    int n_inputs;
    float *out;
    size_t out_stride;
} moe_product;

typedef struct moe_trunk moe_trunk;

/* Borrows its arguments, and maps the memory. `*bind_errno` says why binding it failed, or is 0. */
moe_status moe_trunk_open(const moe_model *model, const moe_kernels *kernels, const moe_seating *seating,
                          moe_team *team, int max_inputs, moe_trunk **out, int *bind_errno, moe_error *err);

/* Accepts NULL. */
void moe_trunk_close(moe_trunk *t);

/* Reads and packs one matrix, on the whole team. */
moe_status moe_trunk_load(moe_trunk *t, const moe_matrix *m, moe_error *err);

/* Up to MOE_MAX_FUSED products in one dispatch. A thread reads only the rows of its own domain. */
void moe_trunk_multiply(moe_trunk *t, const moe_product *products, int n_products);

#endif
