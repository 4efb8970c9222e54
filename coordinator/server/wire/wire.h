/* What all API dialects share: JSON as it comes from clients, and the way back to them. */
#ifndef MOE_SERVER_WIRE_WIRE_H
#define MOE_SERVER_WIRE_WIRE_H

#include "base/bytes.h"
#include "base/error.h"

#include <jansson.h>
#include <stdatomic.h>
#include <stdint.h>

enum { MOE_MAX_NESTING = 64, MOE_MAX_CONTAINERS = 1 << 17 };

/* Where an answer goes: to an HTTP client or a batch's output. The calls come from the thread that started the request
 * or the runtime's, one at a time. They may move the bytes away. */
typedef struct {
    void *context;
    const atomic_bool *cancel; /* may be NULL */
    uint64_t arrived_ns;       /* as in moe_job */

    /* Takes whole server-sent events. If it is NULL, a request to stream is refused. */
    void (*send_events)(void *context, moe_bytes *events);

    /* The last call, made exactly once. `body` is JSON, unless it has `failed`; NULL if events were sent instead. */
    void (*finish)(void *context, int http_status, moe_bytes *body);
} moe_sink;

/* Parses an object of up to MOE_MAX_BODY_BYTES, which the caller releases. Its strings may hold NULs. */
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

/* The HTTP status for a request that failed with `st`. */
int moe_wire_status(moe_status st);

#endif
