/* Attention over one chunk; attention.h has the layout. Compiled once for each instruction set. */
#include "kernels/attention.h"

#include "kernels/simd/half.h"
#include "kernels/simd/transpose.h"
#include "kernels/simd/vector_math.h"

enum { STRIP = 32, VECTORS = 2, PARTIAL_MAX = MOE_MAX_HEAD + 16 };

INLINE size_t strip_bytes(moe_kv_type type, int steps)
{
    return (size_t)steps * (type == MOE_KV_F16 ? 2 * STRIP : STRIP + 2);
}

INLINE size_t values_at(moe_kv_shape shape)
{
    return shape.latent ? 0 : moe_key_bytes(shape);
}

/* Rounds up to 32 dimensions, as f16 or as codes. Returns the codes' scale. */
INLINE uint16_t round_strip(moe_kv_type type, const float *x, int n, void *out)
{
    float padded[STRIP];
    for (int i = 0; i < STRIP; i += LANES)
        store(padded + i, load_some(x + i, n - i, 0));
    if (type == MOE_KV_Q8_0)
        return moe_float_to_half(quantise_block(padded, STRIP, out));
    for (int i = 0; i < STRIP; i += LANES)
        store_halves((uint16_t *)out + i, load(padded + i));
    return 0;
}

static void store_key(moe_kv_shape shape, uint8_t *keys, int position, const float *key)
{
    int padded = moe_padded_head(shape.head), lane = position % STRIP;
    keys += position / STRIP * strip_bytes(shape.type, padded);
    for (int d = 0; d < padded; d += STRIP) {
        uint16_t rounded[STRIP], scale = round_strip(shape.type, key + d, shape.head - d, rounded);
        if (shape.type == MOE_KV_F16) {
            for (int i = 0; i < STRIP; i++)
                ((uint16_t *)keys)[(d + i) * STRIP + lane] = rounded[i];
        } else {
            for (int i = 0; i < STRIP; i++)
                keys[(d + i) * STRIP + lane] = ((uint8_t *)rounded)[i];
            ((uint16_t *)(keys + padded * STRIP))[d + lane] = scale;
        }
    }
}

static void store_value(moe_kv_shape shape, uint8_t *values, int position, const float *value)
{
    size_t size = shape.type == MOE_KV_F16 ? 2 : 1;
    for (int d = 0; d < shape.head; d += STRIP, values += strip_bytes(shape.type, MOE_CHUNK)) {
        uint16_t scale = round_strip(shape.type, value + d, shape.head - d, values + position * STRIP * size);
        if (shape.type == MOE_KV_Q8_0)
            ((uint16_t *)(values + MOE_CHUNK * STRIP))[position] = scale;
    }
}

static void store_position(moe_kv_shape shape, void *chunk, int position, const float *key, const float *value)
{
    if (!shape.latent)
        store_key(shape, chunk, position, key);
    store_value(shape, (uint8_t *)chunk + values_at(shape), position, shape.latent ? key : value);
}

/* Gives the first `length` positions of a latent chunk the layout of keys. */
static void transpose_latents(moe_kv_shape shape, const uint8_t *chunk, int length, uint8_t *keys)
{
    int padded = moe_padded_head(shape.head);
    for (int d = 0; d < padded; d += STRIP, chunk += strip_bytes(shape.type, MOE_CHUNK)) {
        for (int position = 0; position < length; position += STRIP) {
            uint8_t *strip = keys + position / STRIP * strip_bytes(shape.type, padded);
            if (shape.type == MOE_KV_F16) {
                transpose_32(2, chunk + 2 * position * STRIP, strip + 2 * d * STRIP);
            } else {
                transpose_32(1, chunk + position * STRIP, strip + d * STRIP);
                memcpy(strip + padded * STRIP + 2 * d, chunk + MOE_CHUNK * STRIP + 2 * position, 2 * STRIP);
            }
        }
    }
}

/* out[row][lane] (+)= sum over steps of x[row][step] * strip[step][lane]. Both products of attention have this form. */
typedef struct {
    const uint8_t *strip;
    const uint16_t *key_scales; /* q8_0 keys: [step / 32][lane] */
    const float *value_scales;  /* q8_0 values: [step] */
    ptrdiff_t ahead;            /* prefetch this far from what is read */
    int from, to;
    bool resume;    /* add to `out` */
    const float *x; /* [row][MOE_QUERY_STRIDE] */
    float *out;
    size_t out_stride;
} product;

typedef enum { HALVES, KEY_CODES, VALUE_CODES } strip_kind;

INLINE void product_tile(strip_kind kind, int rows, const product *p, int lane)
{
    vf acc[ATTENTION_ROWS][VECTORS], scales[VECTORS] = {0};
    MOE_UNROLLED (r, rows)
        MOE_UNROLLED (v, VECTORS)
            acc[r][v] = p->resume ? load(p->out + r * p->out_stride + lane + v * LANES) : splat(0);
    size_t size = kind == HALVES ? 2 : 1;
    const uint8_t *at = p->strip + (p->from * STRIP + lane) * size;
    const float *x = p->x + p->from;
    _Pragma("GCC unroll 2") for (size_t step = p->from; step < (size_t)p->to; step++, x++, at += STRIP * size)
    {
        __builtin_prefetch(at + p->ahead, 0, 2);
        vf m[VECTORS];
        MOE_UNROLLED (v, VECTORS) {
            if (kind == KEY_CODES && step % STRIP == 0)
                scales[v] = load_halves(p->key_scales + step + lane + v * LANES);
            if (kind == HALVES)
                m[v] = load_halves(at + v * LANES * 2);
            else /* an f16 times an int8 is exact in f32 */
                m[v] =
                    to_float(load_i8(at + v * LANES)) * (kind == KEY_CODES ? scales[v] : splat(p->value_scales[step]));
        }
        MOE_UNROLLED (r, rows)
            MOE_UNROLLED (v, VECTORS)
                acc[r][v] = fused(splat(x[r * MOE_QUERY_STRIDE]), m[v], acc[r][v]);
    }
    MOE_UNROLLED (r, rows)
        MOE_UNROLLED (v, VECTORS)
            store(p->out + r * p->out_stride + lane + v * LANES, acc[r][v]);
}

INLINE void product_rows(strip_kind kind, int rows, product p)
{
    MOE_UNROLLED (halvings, 4) {
        int tile = ATTENTION_ROWS >> halvings;
        if (!(rows & tile))
            continue;
        for (int lane = 0; lane < STRIP; lane += VECTORS * LANES)
            product_tile(kind, tile, &p, lane);
        p.x += tile * MOE_QUERY_STRIDE;
        p.out += tile * p.out_stride;
    }
}

/* For at most ATTENTION_ROWS rows. */
static void multiply(int rows, const product *p)
{
    if (p->key_scales)
        product_rows(KEY_CODES, rows, *p);
    else if (p->value_scales)
        product_rows(VALUE_CODES, rows, *p);
    else
        product_rows(HALVES, rows, *p);
}

/* Prefetches half a chunk ahead: this chunk's values while its keys are read, then the next chunk's keys. */
static void score(const moe_attend *job, int first, int rows, float *scores)
{
    moe_kv_shape shape = job->shape;
    int padded = moe_padded_head(shape.head);
    int skipped = job->starts[first] / STRIP;
    product p = {.strip = (const uint8_t *)(shape.latent ? job->transposed : job->chunk) +
                          skipped * strip_bytes(shape.type, padded),
                 .ahead = first ? 0 : values_at(shape),
                 .to = shape.head,
                 .x = job->queries + first * MOE_QUERY_STRIDE,
                 .out_stride = MOE_QUERY_STRIDE};
    for (int position = skipped * STRIP; position < job->ends[first + rows - 1]; position += STRIP) {
        p.key_scales = shape.type == MOE_KV_Q8_0 ? (const uint16_t *)(p.strip + padded * STRIP) : NULL;
        p.out = scores + position;
        multiply(rows, &p);
        p.strip += strip_bytes(shape.type, padded);
    }
}

/* A row stops at its own length: what lies past it may be NaN, which a weight of zero would not cancel. What lies
 * before its start is real, and a weight of zero changes no sum. */
static void mix(const moe_attend *job, int first, int rows, const float *weights, float *out)
{
    moe_kv_shape shape = job->shape;
    const int *lengths = job->ends + first;
    const uint8_t *strip = (const uint8_t *)job->chunk + values_at(shape);
    ptrdiff_t ahead = job->next && first + rows == job->rows ? (intptr_t)job->next - (intptr_t)strip : 0;
    size_t stride = moe_partial_floats(moe_value_head(shape));
    float scales[MOE_CHUNK];
    for (int d = 0; d < moe_value_head(shape); d += STRIP, strip += strip_bytes(shape.type, MOE_CHUNK)) {
        product p = {.strip = strip, .ahead = ahead, .to = job->starts[first], .out_stride = stride};
        if (shape.type == MOE_KV_Q8_0) {
            for (int i = 0; i < MOE_CHUNK; i += LANES)
                store(scales + i, load_halves(strip + MOE_CHUNK * STRIP + 2 * i));
            p.value_scales = scales;
        }
        for (int r = 0; r < rows; r++) {
            if (lengths[r] == p.to)
                continue;
            p.from = p.to;
            p.to = lengths[r];
            p.x = weights + r * MOE_QUERY_STRIDE;
            p.out = out + r * stride + d;
            multiply(rows - r, &p);
            p.resume = true;
        }
    }
}

static void fold(int head, float *left, const float *right)
{
    int padded = moe_padded_head(head);
    bool right_leads = right[padded] > left[padded];
    const float *high = right_leads ? right : left, *low = right_leads ? left : right;
    vf shrink = exponential(splat(low[padded] - high[padded]));
    for (int i = 0; i < padded; i += LANES)
        store(left + i, fused(load(low + i), shrink, load(high + i)));
    left[padded + 1] = fmaf(low[padded + 1], shrink[0], high[padded + 1]);
    left[padded] = high[padded];
}

static void attend(const moe_attend *job)
{
    _Alignas(64) float scores[ATTENTION_ROWS * MOE_QUERY_STRIDE], fresh[ATTENTION_ROWS * PARTIAL_MAX];
    int head = moe_value_head(job->shape), padded = moe_padded_head(head);
    if (job->shape.latent)
        transpose_latents(job->shape, job->chunk, job->ends[job->rows - 1], job->transposed);
    size_t stride = moe_partial_floats(head);
    for (int first = 0; first < job->rows; first += ATTENTION_ROWS) {
        int rows = smaller(job->rows - first, ATTENTION_ROWS);
        float *partials = job->partials + first * stride, *out = job->fold ? fresh : partials;
        score(job, first, rows, scores);
        for (int r = 0; r < rows; r++) {
            float *row = scores + r * MOE_QUERY_STRIDE, *tail = out + r * stride + padded;
            int length = job->ends[first + r];
            for (int i = 0; i < job->starts[first + r]; i++)
                row[i] = -INFINITY;
            for (; length % 16; length++) /* whole vectors are faster, and these add nothing */
                row[length] = -INFINITY;
            exponentiate(row, length, tail, tail + 1);
        }
        mix(job, first, rows, scores, out);
        for (int r = 0; job->fold && r < rows; r++)
            fold(head, partials + r * stride, fresh + r * stride);
    }
}

static void finish(int head, const float *partial, float sink, float *out)
{
    float max = partial[moe_padded_head(head)], sum = partial[moe_padded_head(head) + 1];
    float shrink = exponential(splat(-fabsf(max - sink)))[0];
    float inverse = sink > max ? shrink / fmaf(sum, shrink, 1) : 1 / (sum + shrink);
    for (int i = 0; i < head; i += LANES)
        store_some(out + i, head - i, load(partial + i) * inverse);
}

const moe_attention_kernels MOE_FOR_ISA(moe_attention) = {store_position, attend, fold, finish};
