#include "coordinator/gguf/header.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { ARRAY_ID = 9, MIN_ENTRY_BYTES = 8 + 1 + 4 + 1 };

/* Real files have under a hundred keys and two million values. */
enum { MAX_KEYS = 1 << 16, MAX_ITEMS = 1 << 24, MAX_DEPTH = 8 };

typedef struct {
    moe_gguf_kind kind;
    unsigned bytes; /* of a string or an array: those before its content */
    bool is_signed;
} stored_type;

/* Indexed by the id in the file. */
static const stored_type stored_types[] = {
    [0] = {MOE_GGUF_INT, 1, false},    [1] = {MOE_GGUF_INT, 1, true},
    [2] = {MOE_GGUF_INT, 2, false},    [3] = {MOE_GGUF_INT, 2, true},
    [4] = {MOE_GGUF_INT, 4, false},    [5] = {MOE_GGUF_INT, 4, true},
    [6] = {MOE_GGUF_FLOAT, 4, true},   [7] = {MOE_GGUF_BOOL, 1, false},
    [8] = {MOE_GGUF_STRING, 8, false}, [ARRAY_ID] = {MOE_GGUF_ARRAY, 12, false},
    [10] = {MOE_GGUF_INT, 8, false},   [11] = {MOE_GGUF_INT, 8, true},
    [12] = {MOE_GGUF_FLOAT, 8, true},
};

static int64_t widen_int(const stored_type *type, uint64_t bits)
{
    if (!type->is_signed)
        return bits > INT64_MAX ? INT64_MAX : (int64_t)bits;
    uint64_t sign = UINT64_C(1) << (8 * type->bytes - 1);
    return (int64_t)((bits ^ sign) - sign);
}

static double widen_float(const stored_type *type, uint64_t bits)
{
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    return type->bytes == 4 ? narrow.value : wide.value;
}

static moe_status read_strings(moe_reader *r, moe_gguf_value *v)
{
    moe_gguf_text *strings = moe_reader_alloc(r, v->count * sizeof *strings);
    if (!strings)
        return MOE_ENOMEM;
    v->strings = strings;
    for (size_t i = 0; i < v->count; i++)
        MOE_TRY(moe_reader_text(r, &strings[i]));
    return MOE_OK;
}

static moe_status read_numbers(moe_reader *r, const stored_type *type, moe_gguf_value *v)
{
    void *numbers = moe_reader_alloc(r, v->count * 8);
    if (!numbers)
        return MOE_ENOMEM;
    v->ints = numbers;
    for (size_t i = 0; i < v->count; i++) {
        uint64_t bits;
        MOE_TRY(moe_reader_uint(r, type->bytes, &bits));
        if (v->kind == MOE_GGUF_BOOL && bits > 1)
            return moe_reader_fail(r, "a boolean is %" PRIu64 ", not 0 or 1; the file is damaged", bits);
        if (v->kind == MOE_GGUF_FLOAT)
            ((double *)numbers)[i] = widen_float(type, bits);
        else
            ((int64_t *)numbers)[i] = widen_int(type, bits);
    }
    return MOE_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): to MAX_DEPTH */
static moe_status read_value(moe_reader *r, uint64_t id, int depth, moe_gguf_value *v)
{
    uint64_t count = 1;
    v->is_array = id == ARRAY_ID;
    if (v->is_array) {
        MOE_TRY(moe_reader_uint(r, 4, &id));
        MOE_TRY(moe_reader_uint(r, 8, &count));
    }
    if (id >= sizeof stored_types / sizeof *stored_types)
        return moe_reader_fail(r, "unknown value type %" PRIu64 "; the file is damaged", id);

    const stored_type *type = &stored_types[id];
    MOE_TRY(moe_reader_expect(r, count, type->bytes));
    r->n_items += count;
    if (r->n_items > MAX_ITEMS)
        return moe_reader_fail(r, "makes the metadata longer than %d values; the file is damaged", MAX_ITEMS);
    v->kind = type->kind;
    v->count = count;
    if (id != ARRAY_ID)
        return v->kind == MOE_GGUF_STRING ? read_strings(r, v) : read_numbers(r, type, v);
    if (depth == MAX_DEPTH)
        return moe_reader_fail(r, "arrays are nested more than %d deep", MAX_DEPTH);
    for (uint64_t i = 0; i < count; i++)
        MOE_TRY(read_value(r, ARRAY_ID, depth + 1, &(moe_gguf_value){0}));
    return MOE_OK;
}

static moe_status read_entry(moe_reader *r, moe_gguf_value *v)
{
    uint64_t id;
    r->subject = "metadata";
    MOE_TRY(moe_reader_name(r, &v->key));
    MOE_TRY(moe_reader_uint(r, 4, &id));
    return read_value(r, id, 1, v);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const moe_gguf_value *)a)->key, ((const moe_gguf_value *)b)->key);
}

moe_status moe_gguf_read_metadata(moe_reader *r, uint64_t count, moe_gguf *part)
{
    r->subject = "metadata";
    MOE_TRY(moe_reader_expect(r, count, MIN_ENTRY_BYTES));
    if (count > MAX_KEYS)
        return moe_reader_fail(r, "has more than %d keys; the file is damaged", MAX_KEYS);
    moe_gguf_value *values = moe_reader_alloc(r, count * sizeof *values);
    if (!values)
        return MOE_ENOMEM;
    for (uint64_t i = 0; i < count; i++)
        MOE_TRY(read_entry(r, &values[i]));

    qsort(values, count, sizeof *values, compare_keys);
    for (uint64_t i = 1; i < count; i++)
        if (compare_keys(&values[i - 1], &values[i]) == 0)
            return moe_fail(r->err, MOE_EINPUT, "%s: %.128s: the key appears twice", part->path, values[i].key);
    part->values = values;
    part->n_values = (int)count;
    return MOE_OK;
}

const moe_gguf_value *moe_gguf_find(const moe_gguf *g, const char *key)
{
    return bsearch(&(moe_gguf_value){.key = key}, g->values, g->n_values, sizeof *g->values, compare_keys);
}

bool moe_gguf_has(const moe_gguf *g, const char *key)
{
    return moe_gguf_find(g, key) != NULL;
}

/* Passes an absent value, or one of the wanted type. */
static moe_status check_type(const moe_gguf *g, const moe_gguf_value *v, moe_gguf_kind kind, bool is_array,
                             moe_error *err)
{
    static const char *const names[][2] = {
        [MOE_GGUF_INT] = {"an integer", "an array of integers"},
        [MOE_GGUF_FLOAT] = {"a float", "an array of floats"},
        [MOE_GGUF_BOOL] = {"a boolean", "an array of booleans"},
        [MOE_GGUF_STRING] = {"a string", "an array of strings"},
        [MOE_GGUF_ARRAY] = {"an array", "an array of arrays"},
    };
    if (!v || (v->kind == kind && v->is_array == is_array))
        return MOE_OK;
    return moe_fail(err, MOE_EINPUT, "%s: %s: expected %s, found %s", g->path, v->key, names[kind][is_array],
                    names[v->kind][v->is_array]);
}

moe_status moe_gguf_int(const moe_gguf *g, const char *key, int64_t *out, moe_error *err)
{
    const moe_gguf_value *v = moe_gguf_find(g, key);
    MOE_TRY(check_type(g, v, MOE_GGUF_INT, false, err));
    if (v)
        *out = v->ints[0];
    return MOE_OK;
}

moe_status moe_gguf_float(const moe_gguf *g, const char *key, double *out, moe_error *err)
{
    const moe_gguf_value *v = moe_gguf_find(g, key);
    MOE_TRY(check_type(g, v, MOE_GGUF_FLOAT, false, err));
    if (v)
        *out = v->floats[0];
    return MOE_OK;
}

moe_status moe_gguf_bool(const moe_gguf *g, const char *key, bool *out, moe_error *err)
{
    const moe_gguf_value *v = moe_gguf_find(g, key);
    MOE_TRY(check_type(g, v, MOE_GGUF_BOOL, false, err));
    if (v)
        *out = v->ints[0] != 0;
    return MOE_OK;
}

moe_status moe_gguf_string(const moe_gguf *g, const char *key, const char **out, moe_error *err)
{
    const moe_gguf_value *v = moe_gguf_find(g, key);
    MOE_TRY(check_type(g, v, MOE_GGUF_STRING, false, err));
    if (v && strlen(v->strings[0].bytes) != v->strings[0].length)
        return moe_fail(err, MOE_EINPUT, "%s: %s: the string holds a NUL byte", g->path, key);
    if (v)
        *out = v->strings[0].bytes;
    return MOE_OK;
}

moe_status moe_gguf_array(const moe_gguf *g, const char *key, moe_gguf_kind kind, const moe_gguf_value **out,
                          moe_error *err)
{
    const moe_gguf_value *v = moe_gguf_find(g, key);
    MOE_TRY(check_type(g, v, kind, true, err));
    if (v)
        *out = v;
    return MOE_OK;
}
