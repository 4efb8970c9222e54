/* Reads the fields of one file's header in order, never past the end of the file. */
#ifndef MOE_GGUF_READER_H
#define MOE_GGUF_READER_H

#include "base/arena.h"
#include "coordinator/gguf/gguf.h"

/* Set the first four fields and zero the rest. */
typedef struct {
    const moe_gguf_file *file;
    moe_arena **arena; /* owns all that is read */
    moe_error *err;
    const char *subject; /* what is being read, for messages */
    uint64_t position;   /* of the next field */
    uint64_t n_items;    /* of the metadata so far */
    size_t next, filled; /* the unread part of the buffer */
    unsigned char buffer[16 << 10];
} moe_reader;

/* Fails with "PATH: SUBJECT: " and the formatted cause. */
#define moe_reader_fail(r, ...) (moe_reader_set_error(r, __VA_ARGS__), MOE_EINPUT)
void moe_reader_set_error(const moe_reader *r, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Fails unless the header has room for `count` more items of `item_bytes` each. Call it before allocating for them. */
moe_status moe_reader_expect(const moe_reader *r, uint64_t count, size_t item_bytes);

/* Zeroed memory from the arena. NULL, with the message set, if memory runs out. */
void *moe_reader_alloc(const moe_reader *r, size_t bytes);

moe_status moe_reader_bytes(moe_reader *r, void *out, size_t bytes);

/* A little-endian integer of up to 8 bytes. */
moe_status moe_reader_uint(moe_reader *r, size_t bytes, uint64_t *out);

moe_status moe_reader_text(moe_reader *r, moe_gguf_text *out);

/* The name of a key or tensor, which becomes the subject of later messages. */
moe_status moe_reader_name(moe_reader *r, const char **out);

#endif
