#include "coordinator/cli/hub/listing.h"

#include "base/bytes.h"

#include <limits.h>
#include <string.h>

enum { MAX_PAGES = 100, MAX_PAGE_BYTES = 32 << 20 };

static moe_status collect(void *context, uint64_t offset, const char *bytes, size_t length, moe_error *err)
{
    moe_bytes *text = context;
    if (offset == 0)
        moe_bytes_clear(text);
    moe_bytes_add(text, bytes, length);
    if (text->length > MAX_PAGE_BYTES || text->failed)
        return moe_fail(err, MOE_EINPUT, "the hub's list of files is too large");
    return MOE_OK;
}

/* `*out` is NULL if the answer is not JSON. */
static moe_status fetch_json(moe_hub_client *h, moe_hub_request request, json_t **out, moe_error *err)
{
    moe_bytes text = {0};
    request.sink = collect;
    request.context = &text;
    moe_status st = moe_hub_client_get(h, &request, err);
    *out = st == MOE_OK ? json_loadb(moe_bytes_text(&text), text.length, 0, NULL) : NULL;
    moe_bytes_free(&text);
    return st;
}

moe_status moe_listing_find_revision(moe_hub_client *h, const char *repo, char revision[MOE_HUB_REVISION_BYTES],
                                     moe_error *err)
{
    char target[PATH_MAX];
    snprintf(target, sizeof target, "/api/models/%s/revision/main", repo);
    json_t *info;
    MOE_TRY(fetch_json(h, (moe_hub_request){.target = target, .name = repo, .may_be_missing = true}, &info, err));
    const char *commit = json_string_value(json_object_get(info, "sha"));
    bool is_commit = commit && strspn(commit, "0123456789abcdef") == MOE_HUB_REVISION_BYTES - 1 &&
                     !commit[MOE_HUB_REVISION_BYTES - 1];
    snprintf(revision, MOE_HUB_REVISION_BYTES, "%s", is_commit ? commit : "main");
    json_decref(info);
    return MOE_OK;
}

moe_status moe_listing_fetch(moe_hub_client *h, const char *repo, const char *revision, json_t **out, moe_error *err)
{
    char first[PATH_MAX];
    snprintf(first, sizeof first, "/api/models/%s/tree/%s?recursive=true", repo, revision);
    *out = json_array();
    const char *target = first;
    for (int pages = 0; target; pages++) {
        if (pages == MAX_PAGES)
            return moe_fail(err, MOE_EINPUT, "%s: the list of files has more than %d pages", repo, MAX_PAGES);
        json_t *page;
        MOE_TRY(fetch_json(h, (moe_hub_request){.target = target, .name = repo}, &page, err));
        bool is_list = json_array_extend(*out, page) == 0;
        json_decref(page);
        if (!is_list)
            return moe_fail(err, MOE_EINPUT,
                            "%s: the hub's answer is not a list of files; check HF_ENDPOINT and any proxy", repo);
        MOE_TRY(moe_hub_client_next_page(h, &target, err));
    }
    return MOE_OK;
}
