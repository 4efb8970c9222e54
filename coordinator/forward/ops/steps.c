/* The steps that all blocks of a layer are made of. */
#include "coordinator/forward/state.h"

unsigned moe_kind_bit(moe_type type)
{
    return 1U << moe_input_kind_of(type);
}

unsigned moe_kind_for(const moe_matrix *m)
{
    return m ? moe_kind_bit(m->type) : 0;
}

void moe_quantise_row(const moe_runtime *e, const float *values, int n, unsigned kinds, const moe_inputs *inputs,
                      int row)
{
    for (moe_input_kind kind = 0; kind < MOE_INPUT_KINDS; kind++)
        if (kinds >> kind & 1 && inputs->rows[kind][row] != values)
            e->kernels.vector.quantise(kind, values, n, inputs->rows[kind][row]);
}

void moe_normalise(const moe_runtime *e, const float *x, const float *weight, float *room, unsigned kinds,
                   const moe_inputs *inputs, int row)
{
    const moe_config *c = &e->model->config;
    room = kinds >> MOE_INPUT_F32 & 1 ? inputs->rows[MOE_INPUT_F32][row] : room;
    e->kernels.vector.rms_norm(x, weight, (float)c->epsilon, c->width, room);
    moe_quantise_row(e, room, c->width, kinds, inputs, row);
}

void moe_join(const moe_runtime *e, int row, float *branch, const float *norm)
{
    const moe_config *c = &e->model->config;
    if (norm)
        e->kernels.vector.rms_norm(branch, norm, (float)c->epsilon, c->width, branch);
    e->kernels.vector.add_scaled(moe_row_of(e->x, e->live[row]), (float)c->residual_scale, branch, c->width);
}

moe_product moe_product_of(const moe_matrix *m, const moe_inputs *inputs, int n_rows, moe_buffer out)
{
    return (moe_product){.matrix = m,
                         .inputs = m ? (const void *const *)inputs->rows[moe_input_kind_of(m->type)] : NULL,
                         .n_inputs = n_rows,
                         .out = out.data,
                         .out_stride = out.stride};
}

void moe_project(moe_runtime *e, const moe_product *products, int n_products, moe_phase phase)
{
    moe_product present[MOE_MAX_FUSED];
    int n = 0;
    for (const moe_product *p = products; p < products + n_products; p++) {
        if (!p->matrix || !p->n_inputs)
            continue;
        present[n++] = *p;
        e->profile->bytes[phase] += p->matrix->bytes;
        e->profile->macs[phase] += (uint64_t)p->n_inputs * p->matrix->rows * p->matrix->cols;
    }
    moe_lap(e, MOE_PHASE_NORMS);
    if (n)
        moe_multiply(e, present, n);
    moe_lap(e, phase);
}

void moe_project_live(moe_runtime *e, const moe_matrix *m, moe_buffer out)
{
    moe_product product = moe_product_of(m, &e->inputs, e->n_live, out);
    moe_project(e, &product, 1, MOE_PHASE_PROJECTIONS);
}
