#include "coordinator/cli/io/logit_file.h"

#include <errno.h>
#include <string.h>
#include <xxhash.h>

enum { VERSION = 1 };

typedef struct {
    char magic[8];
    uint32_t version;
    moe_logit_shape shape;
} header;

static const header blank = {{'M', 'O', 'E', 'R', 'U', 'N', 'L', 'G'}, .version = VERSION};

static moe_status fail_system(const moe_logit_file *f, moe_error *err)
{
    return moe_fail(err, MOE_ESYSTEM, "%s: cannot %s: %s", f->path, f->writes ? "write" : "read", strerror(errno));
}

static moe_status transfer(moe_logit_file *f, void *bytes, size_t length, moe_error *err)
{
    if (!f->file || (f->writes ? fwrite(bytes, length, 1, f->file) : fread(bytes, length, 1, f->file)) == 1)
        return MOE_OK;
    if (feof(f->file))
        return moe_fail(err, MOE_EINPUT, "%s: ends too early; write it again with --save-logits", f->path);
    return fail_system(f, err);
}

/* Writes the hash of some bytes, or reads it and fails with `complaint` if it is another. */
static moe_status transfer_hash(moe_logit_file *f, const void *bytes, size_t length, const char *complaint,
                                moe_error *err)
{
    if (!f->file)
        return MOE_OK;
    uint64_t hash = XXH3_64bits(bytes, length), stored = hash;
    MOE_TRY(transfer(f, &stored, sizeof stored, err));
    return stored == hash ? MOE_OK : moe_fail(err, MOE_EINPUT, "%s: %s", f->path, complaint);
}

moe_status moe_logit_file_create(const char *path, moe_logit_shape shape, moe_logit_file *out, moe_error *err)
{
    *out = (moe_logit_file){path, fopen(path, "wbe"), true, shape};
    header h = blank;
    h.shape = shape;
    return out->file ? transfer(out, &h, sizeof h, err) : fail_system(out, err);
}

moe_status moe_logit_file_open(const char *path, moe_logit_shape shape, moe_logit_file *out, moe_error *err)
{
    *out = (moe_logit_file){path, fopen(path, "rbe"), false, shape};
    if (!out->file)
        return fail_system(out, err);
    header h = {0};
    MOE_TRY(transfer(out, &h, sizeof h, err));
    if (memcmp(h.magic, blank.magic, sizeof h.magic) != 0)
        return moe_fail(err, MOE_EINPUT, "%s: is not from moerun's --save-logits", path);
    if (h.version != VERSION)
        return moe_fail(err, MOE_EINPUT, "%s: has version %u, and this moerun reads %d", path, h.version, VERSION);
    if (h.shape.vocab != shape.vocab)
        return moe_fail(err, MOE_EINPUT, "%s: is for a vocabulary of %u tokens, but this model has %u", path,
                        h.shape.vocab, shape.vocab);
    if (h.shape.context != shape.context)
        return moe_fail(err, MOE_EINPUT, "%s: was written with -c %u; use the same", path, h.shape.context);
    if (h.shape.chunks < shape.chunks)
        return moe_fail(err, MOE_EINPUT, "%s: has too few chunks; use --chunks %u", path, h.shape.chunks);
    return MOE_OK;
}

moe_status moe_logit_file_close(moe_logit_file *f, moe_status st, moe_error *err)
{
    return f->file && fclose(f->file) != 0 && st == MOE_OK ? fail_system(f, err) : st;
}

moe_status moe_logit_file_begin_chunk(moe_logit_file *f, const int32_t *tokens, moe_error *err)
{
    return transfer_hash(f, tokens, f->shape.context * sizeof *tokens, "was written for another text or tokenizer",
                         err);
}

moe_status moe_logit_file_row(moe_logit_file *f, float *logits, moe_error *err)
{
    MOE_TRY(transfer(f, logits, f->shape.vocab * sizeof *logits, err));
    return transfer_hash(f, logits, f->shape.vocab * sizeof *logits, "is damaged; write it again with --save-logits",
                         err);
}
