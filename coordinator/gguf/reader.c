#include "coordinator/gguf/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Real headers stay under 20 MiB. The cap keeps a damaged count in a huge file from filling memory. */
enum { MAX_HEADER_BYTES = 256 << 20, MAX_TEXT_BYTES = 64 << 20, MAX_NAME_BYTES = 65535 };

void moe_reader_set_error(const moe_reader *r, const char *format, ...)
{
    char cause[256];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    moe_error_set(r->err, "%s: %.128s: %s", r->file->path, r->subject, cause);
}

moe_status moe_reader_expect(const moe_reader *r, uint64_t count, size_t item_bytes)
{
    if (count > (r->file->bytes - r->position) / item_bytes)
        return moe_reader_fail(r, "runs past the end of the file (%" PRIu64 " bytes); the file is truncated or damaged",
                               r->file->bytes);
    if (count > (MAX_HEADER_BYTES - r->position) / item_bytes)
        return moe_reader_fail(r, "makes the header larger than %d MiB; the file is damaged", MAX_HEADER_BYTES >> 20);
    return MOE_OK;
}

void *moe_reader_alloc(const moe_reader *r, size_t bytes)
{
    void *memory = moe_arena_alloc(r->arena, bytes);
    if (!memory)
        moe_reader_set_error(r, "out of memory");
    return memory;
}

static moe_status refill(moe_reader *r)
{
    ssize_t got = TEMP_FAILURE_RETRY(pread(r->file->fd, r->buffer, sizeof r->buffer, (off_t)r->position));
    if (got <= 0)
        return moe_fail(r->err, MOE_ESYSTEM, "%s: cannot read: %s", r->file->path,
                        got < 0 ? strerror(errno) : "the file ends before its stated size");
    r->next = 0;
    r->filled = (size_t)got;
    return MOE_OK;
}

moe_status moe_reader_bytes(moe_reader *r, void *out, size_t bytes)
{
    MOE_TRY(moe_reader_expect(r, bytes, 1));
    for (size_t done = 0; done < bytes;) {
        if (r->next == r->filled)
            MOE_TRY(refill(r));
        size_t step = r->filled - r->next < bytes - done ? r->filled - r->next : bytes - done;
        memcpy((char *)out + done, r->buffer + r->next, step);
        r->next += step;
        r->position += step;
        done += step;
    }
    return MOE_OK;
}

moe_status moe_reader_uint(moe_reader *r, size_t bytes, uint64_t *out)
{
    unsigned char raw[8] = {0};
    MOE_TRY(moe_reader_bytes(r, raw, bytes));
    *out = 0;
    for (size_t i = 0; i < bytes; i++)
        *out |= (uint64_t)raw[i] << 8 * i;
    return MOE_OK;
}

static moe_status read_text(moe_reader *r, uint64_t max_bytes, moe_gguf_text *out)
{
    uint64_t length;
    MOE_TRY(moe_reader_uint(r, 8, &length));
    MOE_TRY(moe_reader_expect(r, length, 1));
    if (length > max_bytes)
        return moe_reader_fail(r, "a string has more than %" PRIu64 " bytes; the file is damaged", max_bytes);
    char *bytes = moe_reader_alloc(r, length + 1);
    if (!bytes)
        return MOE_ENOMEM;
    *out = (moe_gguf_text){bytes, length};
    return moe_reader_bytes(r, bytes, length);
}

moe_status moe_reader_text(moe_reader *r, moe_gguf_text *out)
{
    return read_text(r, MAX_TEXT_BYTES, out);
}

moe_status moe_reader_name(moe_reader *r, const char **out)
{
    moe_gguf_text name;
    MOE_TRY(read_text(r, MAX_NAME_BYTES, &name));
    if (name.length == 0 || strlen(name.bytes) != name.length)
        return moe_reader_fail(r, "a name is empty or holds a NUL byte; the file is damaged");
    *out = r->subject = name.bytes;
    return MOE_OK;
}
