#include "coordinator/cli/hub/listing.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_PAGES = 100, MAX_PAGE_BYTES = 32 << 20 };

/* The end of a part's name, as in "-00002-of-00009.gguf". */
enum { PART_SUFFIX = 20, PART_NUMBER = 1, PART_COUNT = 10 };

static const char *const usual_quants[] = {"Q4_K_M", "MXFP4", "Q4_0", "Q8_0"};

static moe_status collect(void *stream, uint64_t offset, const char *bytes, size_t length, moe_error *err)
{
    if (offset + length > MAX_PAGE_BYTES || fwrite(bytes, 1, length, stream) != length)
        return moe_fail(err, MOE_EINPUT, "the hub's list of files is too large");
    return MOE_OK;
}

static moe_status fetch_page(moe_hub_client *h, const char *repo, const char *target, json_t *listing, moe_error *err)
{
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    moe_status st = moe_hub_client_get(h, target, repo, 0, collect, stream, err);
    fclose(stream);
    json_t *page = json_loadb(text, length, 0, NULL);
    if (st == MOE_OK && json_array_extend(listing, page) != 0)
        st = moe_fail(err, MOE_EINPUT, "%s: the hub's answer is not a list of files; check HF_ENDPOINT and any proxy",
                      repo);
    json_decref(page);
    free(text);
    return st;
}

moe_status moe_listing_fetch(moe_hub_client *h, const char *repo, json_t **out, moe_error *err)
{
    char first[PATH_MAX];
    snprintf(first, sizeof first, "/api/models/%s/tree/main?recursive=true", repo);
    *out = json_array();
    const char *target = first;
    for (int page = 0; target; page++) {
        if (page == MAX_PAGES)
            return moe_fail(err, MOE_EINPUT, "%s: the list of files has more than %d pages", repo, MAX_PAGES);
        MOE_TRY(fetch_page(h, repo, target, *out, err));
        MOE_TRY(moe_hub_client_next_page(h, &target, err));
    }
    return MOE_OK;
}

static const char *path_at(const json_t *listing, size_t index)
{
    const char *path = json_string_value(json_object_get(json_array_get(listing, index), "path"));
    return path ? path : "";
}

/* The PART_NUMBER or PART_COUNT of a split model's file; 0 for any other. */
static int part_field(const char *path, int field)
{
    size_t length = strlen(path);
    if (length <= PART_SUFFIX)
        return 0;
    const char *suffix = path + length - PART_SUFFIX;
    bool is_part = suffix[0] == '-' && strspn(suffix + PART_NUMBER, "0123456789") == 5 &&
                   strncmp(suffix + PART_NUMBER + 5, "-of-", 4) == 0 && strspn(suffix + PART_COUNT, "0123456789") == 5;
    return is_part ? (int)strtol(suffix + field, NULL, 10) : 0;
}

/* Repositories also hold projectors for images and importance matrices in this format. */
static bool starts_model(const char *path)
{
    size_t length = strlen(path);
    return length > 5 && strcasecmp(path + length - 5, ".gguf") == 0 && part_field(path, PART_NUMBER) <= 1 &&
           !strcasestr(path, "mmproj") && !strcasestr(path, "imatrix.gguf") && strncasecmp(path, "imatrix", 7) != 0;
}

/* Q4_K is no word of Q4_K_M, nor F16 of BF16. */
static bool has_word(const char *path, const char *word)
{
    for (const char *at = path; (at = strcasestr(at, word)); at++)
        if ((at == path || strchr("-._/", at[-1])) && strchr("-./", at[strlen(word)]))
            return true;
    return false;
}

/* The shortest name wins, so that Q4_K_M does not get UD-Q4_K_M where both exist. */
static const char *find_model(const json_t *listing, const char *quant)
{
    const char *best = NULL;
    for (size_t i = 0; i < json_array_size(listing); i++) {
        const char *path = path_at(listing, i);
        if (starts_model(path) && has_word(path, quant) && (!best || strlen(path) < strlen(best)))
            best = path;
    }
    return best;
}

static moe_status choose_model(const json_t *listing, const char *repo, const char *quant, const char **out,
                               moe_error *err)
{
    *out = quant ? find_model(listing, quant) : NULL;
    for (size_t i = 0; !quant && !*out && i < sizeof usual_quants / sizeof *usual_quants; i++)
        *out = find_model(listing, usual_quants[i]);
    if (*out)
        return MOE_OK;

    char names[sizeof err->message] = "";
    int count = 0;
    for (size_t i = 0; i < json_array_size(listing); i++) {
        if (!starts_model(path_at(listing, i)))
            continue;
        *out = path_at(listing, i);
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", count++ ? ", " : "", *out);
    }
    if (count == 0)
        return moe_fail(err, MOE_EINPUT, "%s: holds no GGUF model; look for a repository whose name ends in -GGUF",
                        repo);
    if (quant)
        return moe_fail(err, MOE_EINPUT, "%s: has no %s model, only %s", repo, quant, names);
    return count == 1 ? MOE_OK : moe_fail(err, MOE_EINPUT, "%s: add :QUANT to choose among %s", repo, names);
}

static bool stays_inside(const char *path)
{
    for (const char *at = path; *at; at++)
        if ((unsigned char)*at < ' ' || ((at == path || at[-1] == '/') && (*at == '.' || *at == '/')))
            return false;
    return true;
}

static moe_status describe(const json_t *listing, const char *repo, const char *path, moe_hub_file *out, moe_error *err)
{
    for (size_t i = 0; i < json_array_size(listing); i++) {
        if (strcmp(path_at(listing, i), path) != 0)
            continue;
        const json_t *entry = json_array_get(listing, i), *stored = json_object_get(entry, "lfs");
        json_int_t bytes = json_integer_value(json_object_get(entry, "size"));
        *out = (moe_hub_file){path_at(listing, i), bytes, json_string_value(json_object_get(stored, "oid"))};
        bool has_checksum = out->sha256 && strspn(out->sha256, "0123456789abcdef") == 64 && !out->sha256[64];
        if (!stays_inside(path) || bytes <= 0 || (json_is_object(stored) && !has_checksum))
            return moe_fail(err, MOE_EINPUT, "%s: the hub gives a bad name, size or checksum for '%s'", repo, path);
        return MOE_OK;
    }
    return moe_fail(err, MOE_EINPUT, "%s: lacks %s, a part of the model", repo, path);
}

moe_status moe_listing_choose(const json_t *listing, const char *repo, const char *quant, moe_hub_file **files,
                              int *count, moe_error *err)
{
    *files = NULL;
    const char *first;
    MOE_TRY(choose_model(listing, repo, quant, &first, err));
    int parts = part_field(first, PART_COUNT);
    *count = parts ? parts : 1;
    *files = calloc(*count, sizeof **files);
    if (!*files)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    if (!parts)
        return describe(listing, repo, first, *files, err);
    for (int i = 0; i < parts; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s-%05d-of-%05d.gguf", (int)strlen(first) - PART_SUFFIX, first, i + 1, parts);
        MOE_TRY(describe(listing, repo, path, &(*files)[i], err));
    }
    return MOE_OK;
}
