/* Opens the files of a model and joins their tensor lists. */
#include "coordinator/gguf/gguf.h"

#include "coordinator/gguf/header.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_PARTS = UINT16_MAX };

#define PART_ROLE " this part of the split model"

/* Which part of how many a file is. A whole model is part 0 of 1. */
typedef struct {
    int index;
    int count;
} split;

static moe_status out_of_memory(const char *path, moe_error *err)
{
    return moe_fail(err, MOE_ENOMEM, "%s: out of memory", path);
}

/* Appends the file to `g->files`. `role` ends the message if it cannot be opened. */
static moe_status add_file(moe_gguf *g, const char *path, const char *role, moe_error *err)
{
    size_t path_bytes = strlen(path) + 1;
    char *copy = moe_arena_alloc(&g->arena, path_bytes);
    moe_gguf_file *files = copy ? realloc(g->files, (g->n_files + 1) * sizeof *files) : NULL;
    if (!files)
        return out_of_memory(path, err);
    g->files = files;

    /* Without O_NONBLOCK, opening a FIFO waits for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return moe_fail(err, MOE_EINPUT, "%s: cannot open%s: %s", path, role, strerror(errno));
    moe_gguf_file *file = &files[g->n_files++];
    *file = (moe_gguf_file){.path = memcpy(copy, path, path_bytes), .fd = fd};

    struct stat info;
    if (fstat(fd, &info) != 0 || fcntl(fd, F_SETFL, 0) != 0)
        return moe_fail(err, MOE_ESYSTEM, "%s: %s", path, strerror(errno));
    if (S_ISDIR(info.st_mode))
        return moe_fail(err, MOE_EINPUT, "%s: is a directory; name a .gguf file", path);
    if (!S_ISREG(info.st_mode))
        return moe_fail(err, MOE_EINPUT, "%s: is a %s; a model must be a regular file", path,
                        S_ISFIFO(info.st_mode) ? "pipe" : "device");
    file->bytes = (uint64_t)info.st_size;
    return MOE_OK;
}

static moe_status read_split(const moe_gguf *part, split *out, moe_error *err)
{
    int64_t index = 0, count = 1;
    MOE_TRY(moe_gguf_int(part, "split.no", &index, err));
    MOE_TRY(moe_gguf_int(part, "split.count", &count, err));
    if (count == 0) /* what llama-gguf-split --merge leaves */
        count = 1;
    if (index < 0 || index >= count || count > MAX_PARTS)
        return moe_fail(err, MOE_EINPUT, "%s: split.no %" PRId64 " and split.count %" PRId64 " do not fit together",
                        part->path, index, count);
    *out = (split){(int)index, (int)count};
    return MOE_OK;
}

static moe_status add_tensors(moe_gguf *g, const moe_gguf *part, moe_error *err)
{
    size_t total = (size_t)g->n_tensors + part->n_tensors;
    moe_tensor *tensors = total < INT_MAX ? realloc(g->tensors, (total + 1) * sizeof *tensors) : NULL;
    if (!tensors)
        return out_of_memory(part->path, err);
    g->tensors = tensors;
    for (int i = 0; i < part->n_tensors; i++) {
        tensors[g->n_tensors] = part->tensors[i];
        tensors[g->n_tensors++].file = g->n_files - 1;
    }
    return MOE_OK;
}

/* Reads the header of the file that was added last. */
static moe_status read_part(moe_gguf *g, split *place, moe_error *err)
{
    moe_reader r = {.file = &g->files[g->n_files - 1], .arena = &g->arena, .err = err, .subject = "header"};
    moe_gguf part = {.path = r.file->path};
    uint64_t n_tensors, n_values;
    MOE_TRY(moe_gguf_read_signature(&r, &part.version));
    MOE_TRY(moe_reader_uint(&r, 8, &n_tensors));
    MOE_TRY(moe_reader_uint(&r, 8, &n_values));
    MOE_TRY(moe_gguf_read_metadata(&r, n_values, &part));
    MOE_TRY(moe_gguf_read_tensors(&r, n_tensors, &part));
    MOE_TRY(read_split(&part, place, err));
    if (g->n_files == 1) {
        g->path = part.path;
        g->version = part.version;
        g->values = part.values;
        g->n_values = part.n_values;
    }
    return add_tensors(g, &part, err);
}

/* Derives the path of part `index` from that of the part `known`. False if that is not named as parts are. */
static bool sibling_path(const char *path, split known, int index, char out[static PATH_MAX])
{
    char suffix[40];
    int stem = (int)strlen(path) - snprintf(suffix, sizeof suffix, "-%05d-of-%05d.gguf", known.index + 1, known.count);
    return stem >= 0 && strcmp(path + stem, suffix) == 0 &&
           snprintf(out, PATH_MAX, "%.*s-%05d-of-%05d.gguf", stem, path, index + 1, known.count) < PATH_MAX;
}

static moe_status add_later_parts(moe_gguf *g, split first, moe_error *err)
{
    for (int i = 1; i < first.count; i++) {
        char path[PATH_MAX];
        if (!sibling_path(g->path, first, i, path))
            return moe_fail(err, MOE_EINPUT,
                            "%s: is part 1 of %d of a split model; its name must end in "
                            "-00001-of-%05d.gguf for the others to be found",
                            g->path, first.count, first.count);
        split place;
        MOE_TRY(add_file(g, path, PART_ROLE, err));
        MOE_TRY(read_part(g, &place, err));
        if (place.index != i || place.count != first.count)
            return moe_fail(err, MOE_EINPUT, "%s: should be part %d of %d, but its header says part %d of %d", path,
                            i + 1, first.count, place.index + 1, place.count);
    }

    int64_t expected = g->n_tensors;
    if (first.count > 1)
        MOE_TRY(moe_gguf_int(g, "split.tensors.count", &expected, err));
    if (expected != g->n_tensors)
        return moe_fail(err, MOE_EINPUT,
                        "%s: the parts hold %d tensors, not %" PRId64 "; they come from different "
                        "versions of the model",
                        g->path, g->n_tensors, expected);
    return MOE_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const moe_tensor *)a)->name, ((const moe_tensor *)b)->name);
}

static moe_status sort_tensors(moe_gguf *g, moe_error *err)
{
    qsort(g->tensors, g->n_tensors, sizeof *g->tensors, compare_names);
    for (int i = 1; i < g->n_tensors; i++) {
        const moe_tensor *t = &g->tensors[i];
        if (compare_names(t - 1, t) == 0)
            return moe_fail(err, MOE_EINPUT, "%s: %.128s: the tensor appears twice", g->files[t->file].path, t->name);
    }
    return MOE_OK;
}

/* If `path` is a later part of a split model, reads only its header, and gives the path of the first. */
static moe_status load(moe_gguf *g, const char *path, const char *role, char first[static PATH_MAX], moe_error *err)
{
    split place;
    *first = '\0';
    MOE_TRY(add_file(g, path, role, err));
    MOE_TRY(read_part(g, &place, err));
    if (place.index == 0) {
        MOE_TRY(add_later_parts(g, place, err));
        return sort_tensors(g, err);
    }
    if (!*role && sibling_path(path, place, 0, first))
        return MOE_OK;
    return moe_fail(
        err, MOE_EINPUT,
        "%s: is part %d of %d of a split model; its name must end in -%05d-of-%05d.gguf for the others to be found",
        path, place.index + 1, place.count, place.index + 1, place.count);
}

static moe_status open_model(const char *path, const char *role, char first[static PATH_MAX], moe_gguf **out,
                             moe_error *err)
{
    moe_gguf *g = calloc(1, sizeof *g);
    if (!g)
        return out_of_memory(path, err);
    moe_status st = load(g, path, role, first, err);
    if (st == MOE_OK && !*first)
        *out = g;
    else
        moe_gguf_close(g);
    return st;
}

moe_status moe_gguf_open(const char *path, moe_gguf **out, moe_error *err)
{
    char first[PATH_MAX], none[PATH_MAX];
    *out = NULL;
    MOE_TRY(open_model(path, "", first, out, err));
    return *out ? MOE_OK : open_model(first, PART_ROLE, none, out, err);
}

void moe_gguf_close(moe_gguf *g)
{
    if (!g)
        return;
    for (int i = 0; i < g->n_files; i++)
        close(g->files[i].fd);
    free(g->files);
    free(g->tensors);
    moe_arena_free(g->arena);
    free(g);
}

const moe_tensor *moe_gguf_tensor(const moe_gguf *g, const char *name)
{
    return bsearch(&(moe_tensor){.name = name}, g->tensors, g->n_tensors, sizeof *g->tensors, compare_names);
}
