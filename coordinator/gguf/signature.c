#include "base/utf8.h"
#include "coordinator/gguf/header.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define OLD_GGML "a model in the old GGML format; download a GGUF version, or convert it"

/* What people commonly have when they think that they have a GGUF file. */
static const struct {
    const char *prefix;
    const char *description;
} lookalikes[] = {
    {"<!doctype", "an HTML page; download the file itself, not the page that shows it"},
    {"<html", "an HTML page; download the file itself, not the page that shows it"},
    {"<?xml", "an XML document, such as a server's error reply; download the model again"},
    {"version https://git-lfs", "a Git LFS pointer; run 'git lfs pull' to fetch the model"},
    {"PK\3\4", "a zip archive or a PyTorch checkpoint; unpack it, or convert it to GGUF"},
    {"\x1f\x8b", "a gzip archive; unpack it"},
    {"{\"", "a JSON document, such as a server's error reply; download the model again"},
    {"lmgg", OLD_GGML},
    {"fmgg", OLD_GGML},
    {"tjgg", OLD_GGML},
    {"algg", OLD_GGML},
};

/* `head` holds the first bytes of the file, padded with NULs. */
static const char *describe(const char *head)
{
    if (memcmp(head + 4, "\0\0\0\0{", 5) == 0) /* a 64-bit length, then JSON */
        return "a safetensors file; convert it to GGUF";
    head += moe_utf8_mark_bytes(head, strlen(head));
    while (isspace((unsigned char)*head))
        head++;
    for (size_t i = 0; i < sizeof lookalikes / sizeof *lookalikes; i++)
        if (strncasecmp(head, lookalikes[i].prefix, strlen(lookalikes[i].prefix)) == 0)
            return lookalikes[i].description;
    return NULL;
}

static moe_status read_magic(moe_reader *r)
{
    char head[128] = {0};
    size_t length = r->file->bytes < sizeof head - 1 ? r->file->bytes : sizeof head - 1;
    size_t magic_length = length < 4 ? length : 4;
    MOE_TRY(moe_reader_bytes(r, head, magic_length));
    if (memcmp(head, "GGUF", magic_length) == 0)
        return MOE_OK;

    MOE_TRY(moe_reader_bytes(r, head + magic_length, length - magic_length));
    const char *description = describe(head);
    if (description)
        return moe_fail(r->err, MOE_EINPUT, "%s: not a GGUF file: it seems to be %s", r->file->path, description);
    return moe_fail(r->err, MOE_EINPUT, "%s: not a GGUF file: it does not start with 'GGUF'", r->file->path);
}

moe_status moe_gguf_read_signature(moe_reader *r, int *version)
{
    const char *path = r->file->path;
    if (r->file->bytes == 0)
        return moe_fail(r->err, MOE_EINPUT, "%s: the file is empty", path);
    MOE_TRY(read_magic(r));

    uint64_t stored;
    MOE_TRY(moe_reader_uint(r, 4, &stored));
    if (stored != 0 && (stored & 0xffffff) == 0)
        return moe_fail(r->err, MOE_EINPUT, "%s: the file is big-endian; use the little-endian version", path);
    if (stored != 2 && stored != 3)
        return moe_fail(r->err, MOE_EINPUT, "%s: GGUF version %" PRIu64 " is not supported, only 2 and 3", path,
                        stored);
    *version = (int)stored;
    return MOE_OK;
}
