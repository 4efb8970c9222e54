#include "coordinator/forward/profile/profile.h"

const char *const moe_phase_names[MOE_PHASE_COUNT] = {
    "norms",   "projections", "attention",  "recurrent", "logits", "router",     "bucket",        "quantise",
    "gate_up", "activation",  "requantise", "down",      "repack", "disk_stall", "hand_off_wait", "combine",
};
