/* Describes what lies on a GPU, and what it did. Without one, nothing is printed. */
#ifndef MOE_CLI_RUN_DEVICE_H
#define MOE_CLI_RUN_DEVICE_H

#include "coordinator/runtime/runtime.h"

#include <jansson.h>

/* "cpu", or as in "cuda:0 (NVIDIA L4)". */
json_t *moe_device_name_json(const moe_placement *p);

/* One line that names the device and says what it holds. */
void moe_print_device(FILE *out, const moe_placement *p, const moe_model *m);

/* That line, and the use of the device's memory. */
void moe_print_device_plan(FILE *out, const moe_placement *p, const moe_model *m, int positions);

/* The same as an object. Needs a device. */
json_t *moe_device_plan_json(const moe_placement *p, int positions);

/* The share of the choices in the device's layers whose experts were cached there. */
double moe_device_hit_rate(const moe_profile *p);

/* Prints the device's part of a profile on standard error, and returns it as JSON. Needs a device. */
json_t *moe_device_profile_report(const moe_profile *p, const moe_placement *placement);

#endif
