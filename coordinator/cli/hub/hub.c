/* Each repository has a folder in the cache, with its files under their own names and its last listing. */
#include "coordinator/cli/hub/hub.h"

#include "base/folder.h"
#include "coordinator/cli/hub/download.h"
#include "coordinator/cli/hub/environment.h"
#include "coordinator/cli/hub/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LISTING_FILE ".listing.json"

typedef struct {
    char repo[256];
    const char *quant; /* may be NULL */
    char folder[PATH_MAX];
    int lock;
    moe_hub_client *client;
    json_t *listing;
    moe_hub_file *files;
    int n_files;
} fetch;

/* The length of the owner's or repository's name that `text` starts with. */
static size_t name_length(const char *text)
{
    return *text == '.' ? 0 : strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._");
}

static moe_status parse_name(fetch *f, const char *name, moe_error *err)
{
    size_t owner = name_length(name), repo = owner && name[owner] == '/' ? name_length(name + owner + 1) : 0;
    size_t length = owner + 1 + repo;
    if (!repo || length >= sizeof f->repo || (name[length] && (name[length] != ':' || !name[length + 1])))
        return moe_fail(err, MOE_EUSAGE, "-hf: expected OWNER/REPO or OWNER/REPO:QUANT, got '%s'", name);
    memcpy(f->repo, name, length);
    f->quant = name[length] ? name + length + 1 : NULL;
    return MOE_OK;
}

static moe_status find_folder(fetch *f, const char *cache_dir, moe_error *err)
{
    char name[sizeof f->repo + 8];
    snprintf(name, sizeof name, "hub/%s", f->repo);
    return moe_cache_path(cache_dir, name, f->folder, err);
}

static moe_status locate(const fetch *f, const char *name, char path[PATH_MAX], moe_error *err)
{
    if (snprintf(path, PATH_MAX, "%s/%s", f->folder, name) >= PATH_MAX)
        return moe_fail(err, MOE_EINPUT, "%s: the path of '%.200s' is too long", f->repo, name);
    return MOE_OK;
}

static void forget_listing(fetch *f)
{
    free(f->files);
    json_decref(f->listing);
    f->files = NULL;
    f->listing = NULL;
}

static bool is_cached(fetch *f)
{
    char path[PATH_MAX];
    moe_error ignored;
    if (locate(f, LISTING_FILE, path, &ignored) != MOE_OK)
        return false;
    f->listing = json_load_file(path, 0, NULL);
    bool whole = moe_hub_choose(f->listing, f->repo, f->quant, &f->files, &f->n_files, &ignored) == MOE_OK;
    for (int i = 0; whole && i < f->n_files; i++) {
        struct stat status;
        whole = locate(f, f->files[i].path, path, &ignored) == MOE_OK && stat(path, &status) == 0 &&
                (uint64_t)status.st_size == f->files[i].bytes;
    }
    return whole;
}

/* A file system without locks goes without. */
static moe_status lock_folder(fetch *f, moe_error *err)
{
    char path[PATH_MAX];
    MOE_TRY(locate(f, ".lock", path, err));
    MOE_TRY(moe_make_parents(path, err));
    f->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (f->lock < 0)
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s; --cache-dir names another place", f->folder,
                        strerror(errno));
    if (flock(f->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        fprintf(stderr, "waiting for another download from %s\n", f->repo);
        TEMP_FAILURE_RETRY(flock(f->lock, LOCK_EX));
    }
    return MOE_OK;
}

static moe_status download(fetch *f, moe_error *err)
{
    if (moe_hub_offline_variable())
        return moe_fail(err, MOE_EINPUT, "%s%s%s: is not whole in %s, and %s forbids downloading it", f->repo,
                        f->quant ? ":" : "", f->quant ? f->quant : "", f->folder, moe_hub_offline_variable());
    forget_listing(f);
    char revision[MOE_HUB_REVISION_BYTES];
    MOE_TRY(moe_hub_client_open(&f->client, err));
    MOE_TRY(moe_listing_find_revision(f->client, f->repo, revision, err));
    MOE_TRY(moe_listing_fetch(f->client, f->repo, revision, &f->listing, err));
    MOE_TRY(moe_hub_choose(f->listing, f->repo, f->quant, &f->files, &f->n_files, err));
    MOE_TRY(lock_folder(f, err));

    /* All outdated parts go before a new one comes, so that a run that is cut short leaves no mixture of uploads. */
    char path[PATH_MAX];
    for (int i = 0; i < f->n_files; i++) {
        MOE_TRY(locate(f, f->files[i].path, path, err));
        MOE_TRY(moe_make_parents(path, err));
        MOE_TRY(moe_hub_remove_outdated(&f->files[i], path, err));
    }
    for (int i = 0; i < f->n_files; i++) {
        MOE_TRY(locate(f, f->files[i].path, path, err));
        if (access(path, F_OK) != 0)
            MOE_TRY(moe_hub_download(f->client, f->repo, revision, &f->files[i], path, err));
    }
    MOE_TRY(locate(f, LISTING_FILE, path, err));
    if (json_dump_file(f->listing, path, JSON_COMPACT) != 0)
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s", path, strerror(errno));
    return MOE_OK;
}

moe_status moe_hub_fetch(const char *name, const char *cache_dir, char path[PATH_MAX], moe_error *err)
{
    fetch f = {.lock = -1};
    MOE_TRY(parse_name(&f, name, err));
    MOE_TRY(find_folder(&f, cache_dir, err));
    moe_status st = is_cached(&f) ? MOE_OK : download(&f, err);
    if (st == MOE_OK)
        st = locate(&f, f.files[0].path, path, err);
    forget_listing(&f);
    moe_hub_client_close(f.client);
    if (f.lock >= 0)
        close(f.lock);
    return st;
}
