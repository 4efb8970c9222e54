/*
 * A dispatch costs a fork and a join of all threads, so operations wait until something needs their results. Then
 * neighbouring row operations run in one dispatch, each row through all of them, and neighbouring projections in
 * another.
 */
#include "base/numbers.h"
#include "coordinator/forward/cpu/operations.h"

#include <assert.h>
#include <stdlib.h>

/* Rows whose keys share cache lines are stored by one thread. */
enum { STORE_GRAIN = 32 };

static const struct {
    moe_row_fn *row;
    moe_batch_fn *batch;
} operations[MOE_OP_KINDS] = {
    [MOE_OP_COPY].row = moe_cpu_quantise, /* to floats */
    [MOE_OP_QUANTISE].row = moe_cpu_quantise,
    [MOE_OP_NORM].row = moe_cpu_norm,
    [MOE_OP_SCALE].row = moe_cpu_scale,
    [MOE_OP_TEMPERATURE].row = moe_cpu_temperature,
    [MOE_OP_DIVIDE].row = moe_cpu_divide,
    [MOE_OP_SOFT_CAP].row = moe_cpu_soft_cap,
    [MOE_OP_ADD].row = moe_cpu_add,
    [MOE_OP_ADD_GATED].row = moe_cpu_add_gated,
    [MOE_OP_ACTIVATE].row = moe_cpu_activate,
    [MOE_OP_DECAY].row = moe_cpu_decay,
    [MOE_OP_ANGLES].row = moe_cpu_angles,
    [MOE_OP_ROTATE].row = moe_cpu_rotate,
    [MOE_OP_STORE].row = moe_cpu_store,
    [MOE_OP_CHECK].row = moe_cpu_check,
    [MOE_OP_ROUTE].row = moe_cpu_route,
    [MOE_OP_COMBINE].row = moe_cpu_combine,
    [MOE_OP_EMBED] = {moe_cpu_dequantise, moe_cpu_embed},
    [MOE_OP_SELECT].batch = moe_cpu_select,
    [MOE_OP_ATTEND].batch = moe_cpu_attend,
    [MOE_OP_CONVOLVE].batch = moe_cpu_convolve,
    [MOE_OP_DELTA_RULE].batch = moe_cpu_delta_rule,
    [MOE_OP_START_EXPERTS].batch = moe_cpu_start_experts,
    [MOE_OP_AWAIT_EXPERTS].batch = moe_cpu_await_experts,
};

static void run_row(void *context, int row, int core)
{
    (void)core;
    const moe_cpu_backend *cpu = context;
    for (const moe_op *op = cpu->row_ops; op < cpu->row_ops + cpu->n_row_ops; op++)
        if (row < op->x.rows)
            operations[op->kind].row(cpu, op, row);
}

/* A dispatch of row operations counts for the most specific phase among them; MOE_PHASE_NORMS is 0. */
static void run_waiting(moe_cpu_backend *cpu)
{
    int rows = 0, grain = MOE_ROW_GRAIN;
    moe_phase phase = MOE_PHASE_NORMS;
    for (const moe_op *op = cpu->row_ops; op < cpu->row_ops + cpu->n_row_ops; op++) {
        rows = moe_max(rows, op->x.rows);
        phase = moe_max(phase, op->phase);
        grain = op->kind == MOE_OP_STORE && op->y.data ? STORE_GRAIN : grain;
    }
    if (rows) {
        moe_team_for(cpu->config.team, rows, phase == MOE_PHASE_LOGITS ? 1 : grain, run_row, cpu);
        moe_lap(cpu->config.recorder, phase);
    }
    if (cpu->n_projections) {
        moe_cpu_project(cpu);
        moe_lap(cpu->config.recorder, cpu->projections[0].phase);
    }
    cpu->n_row_ops = cpu->n_projections = 0;
}

static bool can_wait(const moe_cpu_backend *cpu, const moe_op *op)
{
    return op->kind < MOE_OP_RELEASE && !operations[op->kind].batch && cpu->n_projections < MOE_MAX_FUSED &&
           cpu->n_row_ops < MOE_MAX_ROW_OPS && moe_may_overtake(op, cpu->projections, cpu->n_projections);
}

static moe_status submit(void *context, const moe_op *op, moe_error *err)
{
    moe_cpu_backend *cpu = context;
    assert(op->x.rows <= cpu->config.batch);
    if (!can_wait(cpu, op))
        run_waiting(cpu);
    if (operations[op->kind].batch)
        MOE_TRY(operations[op->kind].batch(cpu, op, err));
    if (operations[op->kind].row)
        cpu->row_ops[cpu->n_row_ops++] = *op;
    if (op->kind == MOE_OP_PROJECT)
        cpu->projections[cpu->n_projections++] = *op;
    return MOE_OK;
}

/* Hands out a part of the mapping; before that exists, it only counts. */
static void *carve(const moe_cpu_backend *cpu, size_t *used, size_t bytes)
{
    void *start = cpu->memory.data ? cpu->memory.data + *used : NULL;
    *used += moe_round_up(bytes, 64);
    return start;
}

/* Returns the bytes that it takes. Each node's work list is on pages of its own. */
static size_t lay_out(moe_cpu_backend *cpu)
{
    const moe_cpu_config *c = &cpu->config;
    size_t used = 0, batch = c->batch;
    int widest_input = 0, floats = moe_attention_scratch_floats(&c->model->config);
    for (int i = 0; i < c->model->n_matrices; i++)
        widest_input = moe_max(widest_input, c->model->matrices[i].cols);
    size_t row_bytes =
        moe_input_bytes(MOE_INPUT_F32, c->model->config.width) + moe_input_bytes(MOE_INPUT_Q32, widest_input);
    cpu->copy_bytes = c->affinity->n_nodes > 1 ? batch * (row_bytes + 256) : 0;
    for (int node = 0; node < c->affinity->n_nodes; node++) {
        moe_work_list *list = &cpu->work_lists[node];
        size_t start = used;
        list->items = carve(cpu, &used, sizeof *list->items * MOE_MAX_FUSED * (batch / MOE_PASS_INPUTS + 1));
        list->copies = carve(cpu, &used, cpu->copy_bytes);
        used = moe_round_up(used, MOE_PAGE_BYTES);
        if (cpu->memory.data && cpu->copy_bytes)
            moe_bind(&(moe_mapping){cpu->memory.data + start, used - start}, c->affinity->nodes[node].bind_to);
    }
    cpu->tiles = carve(cpu, &used, batch * sizeof *cpu->tiles);
    cpu->runs = carve(cpu, &used, batch * sizeof *cpu->runs);
    cpu->first_runs = carve(cpu, &used, batch * sizeof(moe_row_run *));
    cpu->attention_scratch =
        (moe_buffer){carve(cpu, &used, sizeof(float) * floats * c->affinity->n_cores), .stride = floats};
    cpu->partial_bytes = moe_attention_wave_bytes(&c->model->config, c->affinity->n_cores);
    cpu->partials = carve(cpu, &used, cpu->partial_bytes);
    cpu->backend = (moe_backend){cpu, submit, carve(cpu, &used, c->scratch_bytes), c->scratch_bytes};
    return used;
}

size_t moe_cpu_list_bytes(const moe_model *model, const moe_affinity *affinity, int batch)
{
    return lay_out(&(moe_cpu_backend){.config = {model, .affinity = affinity, .batch = batch}});
}

moe_status moe_cpu_open(const moe_cpu_config *config, moe_cpu_backend **out, moe_error *err)
{
    moe_cpu_backend *cpu = *out = aligned_alloc(_Alignof(moe_cpu_backend), sizeof *cpu);
    if (!cpu)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    *cpu = (moe_cpu_backend){.config = *config};
    moe_kernels_init(&cpu->kernels, config->isa);
    MOE_TRY(moe_map(-1, 0, lay_out(cpu), &cpu->memory, err));
    moe_interleave(&cpu->memory, config->affinity);
    lay_out(cpu);
    return moe_trunk_open(config->model, config->offload, config->affinity, config->team, &cpu->trunk, &cpu->bind_errno,
                          err);
}

void moe_cpu_close(moe_cpu_backend *cpu)
{
    if (!cpu)
        return;
    moe_trunk_close(cpu->trunk);
    moe_unmap(&cpu->memory);
    free(cpu);
}
