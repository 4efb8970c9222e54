/* Shares out products with the trunk's matrices among the team. */
#include "base/numbers.h"
#include "coordinator/forward/cpu/operations.h"
#include "kernels/pack.h"

#include <limits.h>
#include <string.h>

enum { FEW_INPUTS = 4, NOT_COPIED = -1 };

static int passes_for(int n_inputs)
{
    return (n_inputs + MOE_PASS_INPUTS - 1) / MOE_PASS_INPUTS;
}

/* Few inputs stream group by group, so their work splits finer. */
static int unit_rows(const moe_op *p)
{
    bool streams = p->x.rows <= FEW_INPUTS && moe_input_kind_of(p->matrix->type) != MOE_INPUT_F32;
    return streams ? MOE_GROUP_ROWS : MOE_STRIP_ROWS;
}

typedef struct {
    moe_cpu_backend *cpu;
    int passes, n_items;
    /* If `copied`, each node has the inputs of a projection at `copy_at` in its own memory, made for `source`. */
    bool copied;
    int source[MOE_MAX_FUSED];
    size_t copy_at[MOE_MAX_FUSED];
} dispatch;

static size_t copy_stride(const moe_op *p)
{
    return moe_round_up(p->x.width, 16) + 16;
}

static moe_buffer copy_on(const dispatch *job, int node, int projection)
{
    const moe_op *p = &job->cpu->projections[projection];
    uint8_t *first = job->cpu->work_lists[node].copies + job->copy_at[job->source[projection]];
    return (moe_buffer){(float *)first, .stride = copy_stride(p)};
}

/* Projections that have the same inputs share a copy. Returns the most rows of any. */
static int plan_copies(dispatch *job)
{
    const moe_op *all = job->cpu->projections;
    size_t used = 0;
    int rows = 0;
    for (int i = 0; i < job->cpu->n_projections; i++) {
        const moe_op *p = &all[i], *same = all;
        while (same->x.data != p->x.data || same->x.width != p->x.width || same->x.heads != p->x.heads)
            same++;
        size_t bytes = p->x.rows * copy_stride(p) * sizeof(float);
        bool fits = p->x.heads == 1 && used + bytes <= job->cpu->copy_bytes;
        job->source[i] = same < p ? job->source[same - all] : fits ? i : NOT_COPIED;
        if (job->source[i] == i) {
            job->copy_at[i] = used;
            used += bytes;
            rows = moe_max(rows, p->x.rows);
        }
    }
    return rows;
}

static void copy_row(void *context, int node, int row, int core)
{
    (void)core;
    const dispatch *job = context;
    for (int i = 0; i < job->cpu->n_projections; i++) {
        moe_buffer x = job->cpu->projections[i].x;
        if (job->source[i] == i && row < x.rows)
            memcpy(moe_at(copy_on(job, node, i), row, 0), moe_at(x, row, 0), x.width * sizeof(float));
    }
}

/* `row` counts from the start of the range. Returns the rows done, which end with their head. */
static int multiply_rows(const moe_kernels *k, const moe_op *p, moe_buffer x, moe_row_range range, int row, int rows,
                         int first_input)
{
    const moe_matrix *m = p->matrix;
    int at = range.first_row + row, head = at / p->out.width, column = at % p->out.width;
    const void *inputs[MOE_PASS_INPUTS];
    moe_matmul matmul = {
        .weights = range.weights + moe_packed_bytes(m->type, row, m->cols),
        .rows = moe_min(rows, p->out.width - column),
        .cols = m->cols,
        .inputs = inputs,
        .n_inputs = moe_min(MOE_PASS_INPUTS, p->x.rows - first_input),
        .out = moe_at(p->out, first_input, head) + column,
        .out_stride = p->out.stride,
    };
    for (int i = 0; i < matmul.n_inputs; i++)
        inputs[i] = moe_at(x, first_input + i, head);
    if (matmul.rows < rows)
        matmul.next = range.weights + moe_packed_bytes(m->type, row + matmul.rows, m->cols);
    k->matmul[m->type](&matmul);
    for (int i = 0; m->bias && i < matmul.n_inputs; i++)
        k->vector.add_scaled(matmul.out + i * p->out.stride, 1, m->bias + at, matmul.rows);
    return matmul.rows;
}

static void multiply_claims(void *context, int core)
{
    const dispatch *job = context;
    moe_cpu_backend *cpu = job->cpu;
    int node = cpu->config.affinity->cores[core].node, threads = cpu->config.affinity->nodes[node].n_cores;
    moe_work_list *list = &cpu->work_lists[node];
    for (moe_claim c; moe_work_claim(list->items, job->n_items, &list->cursor, threads, INT_MAX, &c);) {
        int index = c.item / job->passes;
        const moe_op *p = &cpu->projections[index];
        const moe_matrix *m = p->matrix;
        moe_buffer x = job->copied && job->source[index] != NOT_COPIED ? copy_on(job, node, index) : p->x;
        moe_row_range range = moe_trunk_rows(cpu->trunk, node, m);
        int row = c.first * unit_rows(p), end = moe_min((c.first + c.count) * unit_rows(p), range.rows);
        int home = moe_trunk_home(cpu->trunk, range.weights + moe_packed_bytes(m->type, row, m->cols));
        moe_count_read(cpu->config.recorder, core, MOE_READ_WEIGHTS, home,
                       moe_packed_bytes(m->type, end - row, m->cols));
        while (row < end)
            row += multiply_rows(&cpu->kernels, p, x, range, row, end - row, c.item % job->passes * MOE_PASS_INPUTS);
    }
}

void moe_cpu_project(moe_cpu_backend *cpu)
{
    dispatch job = {.cpu = cpu};
    job.copied = cpu->copy_bytes && moe_team_copy_rows(cpu->config.team, plan_copies(&job), copy_row, &job);
    for (const moe_op *p = cpu->projections; p < cpu->projections + cpu->n_projections; p++) {
        job.passes = moe_max(job.passes, passes_for(p->x.rows));
        cpu->config.recorder->profile->bytes[p->phase] += p->matrix->bytes;
        cpu->config.recorder->profile->macs[p->phase] += (uint64_t)p->x.rows * p->matrix->rows * p->matrix->cols;
    }
    job.n_items = cpu->n_projections * job.passes;
    for (int node = 0; node < cpu->config.affinity->n_nodes; node++) {
        moe_work_list *list = &cpu->work_lists[node];
        for (int i = 0; i < job.n_items; i++) {
            const moe_op *p = &cpu->projections[i / job.passes];
            int inputs = moe_min(MOE_PASS_INPUTS, p->x.rows - i % job.passes * MOE_PASS_INPUTS), unit = unit_rows(p);
            int units = (moe_trunk_rows(cpu->trunk, node, p->matrix).rows + unit - 1) / unit;
            list->items[i] = inputs > 0 ? (moe_work_item){.units = units, .unit_cost = (int64_t)inputs * unit}
                                        : (moe_work_item){.unit_cost = 1};
        }
        moe_work_prepare(list->items, job.n_items);
        atomic_store(&list->cursor.next, 0);
    }
    moe_team_run(cpu->config.team, multiply_claims, &job);
}
