#include "kernels/pack.h"

#include "kernels/format.h"

#include <string.h>

enum { MAX_BLOCK_BYTES = 256, PLANE_BYTES = 4 * MOE_GROUP_ROWS };

#define DECLARE_FORMAT(name, ...) extern const moe_format moe_format_##name;
MOE_TYPES(DECLARE_FORMAT)
#define FORMAT(name, ...) &moe_format_##name,
const moe_format *const moe_formats[MOE_TYPE_COUNT] = {MOE_TYPES(FORMAT)};

/* Where the parts of a block lie in the file. */
typedef struct {
    int words, words_at, odd, odd_at;
} block_parts;

static block_parts parts_of(moe_type type)
{
    int bytes = moe_types[type].block_bytes, odd = bytes % 4;
    bool first = moe_formats[type]->odd_bytes_first;
    return (block_parts){bytes / 4, first ? odd : 0, odd, first ? 0 : bytes - odd};
}

size_t moe_packed_bytes(moe_type type, size_t rows, size_t cols)
{
    return (rows + MOE_GROUP_ROWS - 1) / MOE_GROUP_ROWS * MOE_GROUP_ROWS * moe_type_row_bytes(type, cols);
}

/* Words j to j + 3 of four rows. */
static inline void load_four_words(const uint8_t *const rows[4], size_t at, moe_word out[4])
{
    moe_word a, b, c, d;
    memcpy(&a, rows[0] + at, sizeof a);
    memcpy(&b, rows[1] + at, sizeof b);
    memcpy(&c, rows[2] + at, sizeof c);
    memcpy(&d, rows[3] + at, sizeof d);
    moe_word ab01 = {a[0], b[0], a[1], b[1]}, ab23 = {a[2], b[2], a[3], b[3]};
    moe_word cd01 = {c[0], d[0], c[1], d[1]}, cd23 = {c[2], d[2], c[3], d[3]};
    out[0] = (moe_word){ab01[0], ab01[1], cd01[0], cd01[1]};
    out[1] = (moe_word){ab01[2], ab01[3], cd01[2], cd01[3]};
    out[2] = (moe_word){ab23[0], ab23[1], cd23[0], cd23[1]};
    out[3] = (moe_word){ab23[2], ab23[3], cd23[2], cd23[3]};
}

/* Packs one block of four rows, which are rows `first` onwards of their group. */
static inline void pack_blocks(const moe_format *format, block_parts p, const uint8_t *const blocks[4], int first,
                               uint8_t *out)
{
    moe_word words[MAX_BLOCK_BYTES / 4];
    for (int j = 0; j < p.words; j += 4) {
        int from = j + 4 <= p.words ? j : p.words - 4; /* the last four may overlap those before */
        load_four_words(blocks, p.words_at + 4 * from, words + from);
    }
    if (format->arrange)
        format->arrange(words);
    for (int j = 0; j < p.words; j++)
        memcpy(out + j * PLANE_BYTES + 4 * first, &words[j], sizeof words[j]);
    uint8_t *odd = out + p.words * PLANE_BYTES + p.odd * first;
    for (int r = 0; r < 4; r++) {
        if (p.odd == 2)
            memcpy(odd + 2 * r, blocks[r] + p.odd_at, 2);
        else if (p.odd)
            odd[r] = blocks[r][p.odd_at];
    }
}

static void pack_quantised(moe_type type, const uint8_t *source, int rows, int cols, uint8_t *out)
{
    static const uint8_t zeros[MAX_BLOCK_BYTES];
    const moe_type_info *t = &moe_types[type];
    size_t row_bytes = moe_type_row_bytes(type, cols);
    block_parts p = parts_of(type);
    for (size_t at = t->row_header_bytes; at < row_bytes; at += t->block_bytes) {
        for (int first = 0; first < MOE_GROUP_ROWS; first += 4) {
            const uint8_t *blocks[4];
            for (int r = 0; r < 4; r++)
                blocks[r] = first + r < rows ? source + (first + r) * row_bytes + at : zeros;
            pack_blocks(moe_formats[type], p, blocks, first, out + at * MOE_GROUP_ROWS);
        }
    }
}

/* Inlined for each size, which turns the copy into one move. */
static inline void pack_floats(size_t size, const uint8_t *source, int rows, int cols, uint8_t *out)
{
    for (size_t start = 0; start < (size_t)cols; start += 64) {
        size_t end = start + 64 < (size_t)cols ? start + 64 : (size_t)cols;
        for (int r = 0; r < rows; r++)
            for (size_t k = start; k < end; k++)
                memcpy(out + (k * MOE_GROUP_ROWS + r) * size, source + ((size_t)r * cols + k) * size, size);
    }
}

void moe_pack(moe_type type, const void *source, int rows, int cols, void *packed)
{
    const moe_type_info *t = &moe_types[type];
    size_t row_bytes = moe_type_row_bytes(type, cols);
    for (int first = 0; first < rows; first += MOE_GROUP_ROWS) {
        const uint8_t *in = (const uint8_t *)source + first * row_bytes;
        uint8_t *out = (uint8_t *)packed + first * row_bytes;
        int n = rows - first < MOE_GROUP_ROWS ? rows - first : MOE_GROUP_ROWS;
        if (n < MOE_GROUP_ROWS)
            memset(out, 0, MOE_GROUP_ROWS * row_bytes);
        for (int r = 0; r < n; r++)
            memcpy(out + r * t->row_header_bytes, in + r * row_bytes, t->row_header_bytes);
        if (t->block_weights > 1)
            pack_quantised(type, in, n, cols, out);
        else if (t->block_bytes == 2)
            pack_floats(2, in, n, cols, out);
        else
            pack_floats(4, in, n, cols, out);
    }
}

void moe_unpack_blocks(moe_type type, const void *group, int first, int index, uint8_t *blocks, size_t stride_bytes)
{
    const moe_type_info *t = &moe_types[type];
    const uint8_t *in =
        (const uint8_t *)group + (t->row_header_bytes + (size_t)index * t->block_bytes) * MOE_GROUP_ROWS;
    block_parts p = parts_of(type);
    moe_word words[MAX_BLOCK_BYTES / 4];
    for (int j = 0; j < p.words; j++)
        memcpy(&words[j], in + j * PLANE_BYTES + 4 * first, sizeof words[j]);
    if (moe_formats[type]->restore)
        moe_formats[type]->restore(words);
    for (int r = 0; r < 4; r++, blocks += stride_bytes) {
        for (int j = 0; j < p.words; j++)
            memcpy(blocks + p.words_at + 4 * j, (const uint8_t *)&words[j] + 4 * r, 4);
        for (int i = 0; i < p.odd; i++)
            blocks[p.odd_at + i] = in[p.words * PLANE_BYTES + p.odd * (first + r) + i];
    }
}

void moe_unpack(moe_type type, const void *packed, int rows, int cols, void *source)
{
    const moe_type_info *t = &moe_types[type];
    size_t row_bytes = moe_type_row_bytes(type, cols);
    uint8_t blocks[4][MAX_BLOCK_BYTES];
    for (int row = 0; row < rows; row++) {
        int lane = row % MOE_GROUP_ROWS;
        const uint8_t *group = (const uint8_t *)packed + (row - lane) * row_bytes;
        uint8_t *out = (uint8_t *)source + row * row_bytes;
        memcpy(out, group + lane * t->row_header_bytes, t->row_header_bytes);
        for (int b = 0; b < cols / t->block_weights; b++) {
            moe_unpack_blocks(type, group, lane / 4 * 4, b, blocks[0], sizeof blocks[0]);
            memcpy(out + t->row_header_bytes + b * t->block_bytes, blocks[lane % 4], t->block_bytes);
        }
    }
}
