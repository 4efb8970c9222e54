#include "shm/slots.h"

#include "base/memory.h"

enum { GROUP_ROWS = 16, LEAST_SLOTS = 4 };

moe_row_share moe_portion_rows(moe_portion p, const moe_layer_source *layers, int layer, int matrix)
{
    return moe_share_rows(layers[layer].matrices[matrix].rows, p.from, p.to, matrix == MOE_DOWN ? -1 - layer : layer);
}

size_t moe_region_bytes(const moe_expert_source *m, int rows)
{
    return rows ? moe_round_up(moe_round_up(rows, GROUP_ROWS) * m->row_bytes, MOE_READ_ALIGNMENT) + MOE_READ_ALIGNMENT
                : 0;
}

static int join_class(moe_slot_layout *layout, int half, size_t slot_bytes, int n_experts)
{
    moe_slot_class *c = layout->classes, *end = c + layout->n_classes;
    while (c < end && (c->half != half || c->slot_bytes != slot_bytes))
        c++;
    if (c == end)
        layout->classes[layout->n_classes++] = (moe_slot_class){.half = half, .slot_bytes = slot_bytes};
    c->n_slots += n_experts;
    return (int)(c - layout->classes);
}

void moe_lay_out_slots(moe_portion p, const moe_layer_source *layers, int n_layers, int n_experts, moe_slot_layout *out)
{
    out->bytes = out->n_classes = out->n_slots = 0;
    for (int layer = 0; layer < n_layers; layer++) {
        size_t bytes[MOE_HALVES] = {0};
        for (int m = 0; m < MOE_EXPERT_MATRICES; m++)
            bytes[m == MOE_DOWN] +=
                moe_region_bytes(&layers[layer].matrices[m], moe_portion_rows(p, layers, layer, m).count);
        for (int half = 0; half < MOE_HALVES; half++)
            out->class_of[layer][half] = (int16_t)(bytes[half] ? join_class(out, half, bytes[half], n_experts) : -1);
    }
    for (moe_slot_class *c = out->classes; c < out->classes + out->n_classes; c++) {
        c->first_slot = out->n_slots;
        c->offset = out->bytes;
        out->n_slots += c->n_slots;
        out->bytes += moe_round_up(c->n_slots * c->slot_bytes, MOE_HUGE_PAGE);
    }
}

int moe_usable_slots(const moe_slot_class *c, double share)
{
    int slots = share * c->n_slots > LEAST_SLOTS ? (int)(share * c->n_slots) : LEAST_SLOTS;
    return slots < c->n_slots ? slots : c->n_slots;
}

/* A class may end inside a huge page. */
uint64_t moe_usable_bytes(const moe_slot_layout *layout, double share)
{
    uint64_t bytes = 0;
    for (const moe_slot_class *c = layout->classes; c < layout->classes + layout->n_classes; c++)
        bytes += moe_usable_slots(c, share) * c->slot_bytes + MOE_HUGE_PAGE;
    return bytes;
}
