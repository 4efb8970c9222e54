/* JSON as it comes from clients, and errors as OpenAI shapes them. */
#ifndef MOE_SERVER_WIRE_WIRE_H
#define MOE_SERVER_WIRE_WIRE_H

#include "base/bytes.h"
#include "base/error.h"

#include <jansson.h>
#include <stdint.h>

enum { MOE_MAX_JSON_BYTES = 8 << 20, MOE_MAX_NESTING = 64, MOE_MAX_CONTAINERS = 1 << 17 };

/* Parses an object, which the caller releases. Its strings may hold NULs. */
moe_status moe_wire_parse(const char *text, size_t length, json_t **out, moe_error *err);

/* The value of a field, with NULL for JSON's null too. */
const json_t *moe_wire_field(const json_t *object, const char *key);

/* These leave `*out` alone if the field is absent. */
moe_status moe_wire_bool(const json_t *object, const char *key, bool *out, moe_error *err);
moe_status moe_wire_int(const json_t *object, const char *key, int lowest, int highest, int *out, moe_error *err);
moe_status moe_wire_real(const json_t *object, const char *key, double lowest, double highest, double *out,
                         moe_error *err);

/* Adds `value` without white space, and releases it. NULL marks `out` as failed. */
void moe_wire_dump(moe_bytes *out, json_t *value);

/* The HTTP status for a failure while a request is read. */
int moe_wire_status(moe_status st);

/* Adds {"error": ...}. A message that starts with "NAME:" has that as its "param". `code` may be NULL. */
void moe_wire_error(moe_bytes *out, int http_status, const char *code, const char *message);

#endif
