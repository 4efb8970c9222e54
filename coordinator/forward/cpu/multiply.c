/* Shares out products with the trunk's matrices among the team. */
#include "base/numbers.h"
#include "coordinator/forward/state.h"
#include "kernels/pack.h"

#include <limits.h>
#include <string.h>

enum { FEW_INPUTS = 4 };

static int passes_for(int n_inputs)
{
    return (n_inputs + MOE_PASS_INPUTS - 1) / MOE_PASS_INPUTS;
}

/* Few inputs stream group by group, so their work splits finer. */
static int unit_rows(const moe_product *p)
{
    bool streams = p->n_inputs <= FEW_INPUTS && moe_input_kind_of(p->matrix->type) != MOE_INPUT_F32;
    return streams ? MOE_GROUP_ROWS : MOE_STRIP_ROWS;
}

typedef struct {
    const moe_runtime *engine;
    const moe_product *products;
    int n_products, passes, n_items;
    /* With `copied`, a product's inputs are the node's copied_rows of product `source`; or its own, if that is -1. */
    bool copied;
    int source[MOE_MAX_FUSED];
    size_t copy_at[MOE_MAX_FUSED];
} dispatch;

static size_t input_bytes(const moe_product *p)
{
    return moe_input_bytes(moe_input_kind_of(p->matrix->type), p->matrix->cols);
}

static size_t copy_stride(const moe_product *p)
{
    return moe_round_up(input_bytes(p), 64) + 64;
}

/* Products that have the same inputs share a copy. Returns the most rows of any. */
static int plan_copies(dispatch *job)
{
    size_t used = 0;
    int rows = 0;
    for (int i = 0; i < job->n_products; i++) {
        const moe_product *p = &job->products[i], *same = job->products;
        while (same->inputs != p->inputs || same->n_inputs != p->n_inputs)
            same++;
        size_t bytes = p->n_inputs * copy_stride(p);
        job->source[i] = same < p                                                   ? job->source[same - job->products]
                         : !p->head_rows && used + bytes <= job->engine->copy_bytes ? i
                                                                                    : -1;
        if (job->source[i] == i) {
            job->copy_at[i] = used;
            used += bytes;
            rows = p->n_inputs > rows ? p->n_inputs : rows;
        }
    }
    return rows;
}

static void copy_row(void *context, int node, int row)
{
    const dispatch *job = context;
    const moe_work_list *part = &job->engine->work_lists[node];
    for (int i = 0; i < job->n_products; i++) {
        const moe_product *p = &job->products[i];
        if (job->source[i] == i && row < p->n_inputs)
            part->copied_rows[i * job->engine->settings.batch + row] =
                memcpy(part->copies + job->copy_at[i] + row * copy_stride(p), p->inputs[row], input_bytes(p));
    }
}

/* `row` counts from the start of the range. Returns the rows done, which end with their head. */
static int multiply_rows(const moe_runtime *e, const moe_product *p, moe_row_range range, int row, int rows, int input)
{
    const moe_matrix *m = p->matrix;
    int head_rows = p->head_rows ? p->head_rows : m->rows, at = range.first_row + row, head = at / head_rows;
    moe_matmul matmul = {
        .weights = range.weights + moe_packed_bytes(m->type, row, m->cols),
        .rows = moe_min(rows, head_rows - at % head_rows),
        .cols = m->cols,
        .inputs = p->inputs + head * p->head_inputs + input,
        .n_inputs = moe_min(MOE_PASS_INPUTS, p->n_inputs - input),
        .out = p->out + input * p->out_stride + head * p->head_floats + at % head_rows,
        .out_stride = p->out_stride,
    };
    if (matmul.rows < rows)
        matmul.next = range.weights + moe_packed_bytes(m->type, row + matmul.rows, m->cols);
    e->kernels.matmul[m->type](&matmul);
    for (int i = 0; m->bias && i < matmul.n_inputs; i++)
        e->kernels.vector.add_scaled(matmul.out + i * p->out_stride, 1, m->bias + at, matmul.rows);
    return matmul.rows;
}

static void multiply_claims(void *context, int core)
{
    const dispatch *job = context;
    const moe_runtime *e = job->engine;
    int d = e->affinity.cores[core].node;
    moe_work_list *part = &e->work_lists[d];
    moe_claim c;
    while (moe_work_claim(part->items, job->n_items, &part->cursor, e->affinity.nodes[d].n_cores, INT_MAX, &c)) {
        int source = job->copied ? job->source[c.item / job->passes] : -1;
        moe_product local = job->products[c.item / job->passes], *p = &local;
        if (source >= 0)
            local.inputs = part->copied_rows + source * e->settings.batch;
        moe_row_range range = moe_trunk_rows(e->trunk, d, p->matrix);
        int end = moe_min((c.first + c.count) * unit_rows(p), range.rows);
        moe_count_read(e->profile, &e->affinity, core, MOE_READ_WEIGHTS, d,
                       moe_packed_bytes(p->matrix->type, end - c.first * unit_rows(p), p->matrix->cols));
        for (int row = c.first * unit_rows(p); row < end;)
            row += multiply_rows(e, p, range, row, end - row, c.item % job->passes * MOE_PASS_INPUTS);
    }
}

void moe_multiply(moe_runtime *e, const moe_product *products, int n_products)
{
    dispatch job = {.engine = e, .products = products, .n_products = n_products};
    job.copied = e->copy_bytes && moe_team_copy_rows(e->team, plan_copies(&job), copy_row, &job);
    for (int i = 0; i < n_products; i++)
        job.passes = passes_for(products[i].n_inputs) > job.passes ? passes_for(products[i].n_inputs) : job.passes;
    job.n_items = n_products * job.passes;
    for (int d = 0; d < e->affinity.n_nodes; d++) {
        moe_work_list *part = &e->work_lists[d];
        for (int i = 0; i < job.n_items; i++) {
            const moe_product *p = &products[i / job.passes];
            int inputs = moe_min(MOE_PASS_INPUTS, p->n_inputs - i % job.passes * MOE_PASS_INPUTS), unit = unit_rows(p);
            int units = (moe_trunk_rows(e->trunk, d, p->matrix).rows + unit - 1) / unit;
            part->items[i] = inputs > 0 ? (moe_work_item){.units = units, .unit_cost = (int64_t)inputs * unit}
                                        : (moe_work_item){.unit_cost = 1};
        }
        moe_work_prepare(part->items, job.n_items);
        atomic_store(&part->cursor.next, 0);
    }
    moe_team_run(e->team, multiply_claims, &job);
}
