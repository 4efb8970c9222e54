#include "coordinator/cli/hub/client.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_REDIRECTS = 10, CONNECT_TIMEOUT_S = 30, STALL_TIMEOUT_S = 60 };

struct moe_hub_client {
    CURL *curl;
    char *endpoint; /* without a final slash */
    char *token;    /* may be NULL */
    char *next_page;
    char cause[CURL_ERROR_SIZE];
};

typedef struct {
    CURL *curl;
    bool has_begun;
    uint64_t offset;
    moe_hub_sink *sink;
    void *context;
    moe_status status;
    moe_error *err;
} transfer;

static moe_status read_environment(moe_hub_client *h, moe_error *err)
{
    const char *endpoint = getenv("HF_ENDPOINT"), *token = getenv("HF_TOKEN");
    endpoint = endpoint && *endpoint ? endpoint : "https://huggingface.co";
    if (strncasecmp(endpoint, "https://", 8) != 0 && strncasecmp(endpoint, "http://", 7) != 0)
        return moe_fail(err, MOE_EUSAGE, "HF_ENDPOINT: expected a URL that starts with https:// or http://");
    size_t length = strlen(endpoint);
    while (endpoint[length - 1] == '/')
        length--;
    h->endpoint = strndup(endpoint, length);

    token = token ? token + strspn(token, " \t\r\n") : "";
    for (length = 0; isgraph((unsigned char)token[length]);)
        length++;
    if (token[length + strspn(token + length, " \t\r\n")])
        return moe_fail(err, MOE_EUSAGE, "HF_TOKEN: holds a space or a control character, so it is no token");
    h->token = length ? strndup(token, length) : NULL;
    return h->endpoint && (h->token || !length) ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
}

static size_t receive(char *bytes, size_t size, size_t length, void *context)
{
    (void)size; /* always 1 */
    transfer *t = context;
    long code = 0;
    curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &code);
    if (code != 200 && code != 206)
        return 0;
    if (!t->has_begun && code == 200)
        t->offset = 0;
    t->has_begun = true;
    t->status = t->sink(t->context, t->offset, bytes, length, t->err);
    t->offset += length;
    return t->status == MOE_OK ? length : 0;
}

static moe_status start_curl(moe_hub_client *h, moe_error *err)
{
    h->curl = curl_easy_init();
    if (!h->curl)
        return moe_fail(err, MOE_ESYSTEM, "libcurl does not start");
    curl_easy_setopt(h->curl, CURLOPT_USERAGENT, "moerun/" MOE_VERSION);
    curl_easy_setopt(h->curl, CURLOPT_ERRORBUFFER, h->cause);
    curl_easy_setopt(h->curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(h->curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(h->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(h->curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    /* An older library could be sent from HTTPS to HTTP, and before 7.83 would take the token to another port. */
    if (curl_easy_setopt(h->curl, CURLOPT_REDIR_PROTOCOLS_STR,
                         strncasecmp(h->endpoint, "https", 5) ? "http,https" : "https"))
        return moe_fail(err, MOE_ESYSTEM, "-hf needs libcurl 7.85 or later, with HTTPS");
    curl_easy_setopt(h->curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    if (h->token) {
        curl_easy_setopt(h->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h->curl, CURLOPT_XOAUTH2_BEARER, h->token);
    }
    return MOE_OK;
}

moe_status moe_hub_client_open(moe_hub_client **out, moe_error *err)
{
    *out = NULL;
    moe_hub_client *h = calloc(1, sizeof *h);
    if (!h)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    moe_status st = read_environment(h, err);
    if (st == MOE_OK)
        st = start_curl(h, err);
    if (st == MOE_OK)
        *out = h;
    else
        moe_hub_client_close(h);
    return st;
}

void moe_hub_client_close(moe_hub_client *h)
{
    if (!h)
        return;
    curl_easy_cleanup(h->curl);
    free(h->endpoint);
    free(h->token);
    free(h->next_page);
    free(h);
}

static moe_status fail_http(const moe_hub_client *h, const char *name, long code, moe_error *err)
{
    if (code == 401 || code == 403)
        return moe_fail(err, MOE_EINPUT, "%s: is private, gated or does not exist (HTTP %ld); %s", name, code,
                        h->token ? "check that HF_TOKEN may read it" : "check the name, or set HF_TOKEN");
    if (code == 404)
        return moe_fail(err, MOE_EINPUT, "%s: does not exist on the hub (HTTP 404); check the name", name);
    return moe_fail(err, code >= 500 || code == 429 ? MOE_ESYSTEM : MOE_EINPUT, "%s: the hub answers HTTP %ld", name,
                    code);
}

moe_status moe_hub_client_get(moe_hub_client *h, const char *target, const char *name, uint64_t offset,
                              moe_hub_sink *sink, void *context, moe_error *err)
{
    char *url, range[32];
    if (asprintf(&url, "%s%s", h->endpoint, target) < 0)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    snprintf(range, sizeof range, "%" PRIu64 "-", offset);
    transfer t = {.curl = h->curl, .offset = offset, .sink = sink, .context = context, .err = err};
    curl_easy_setopt(h->curl, CURLOPT_URL, url);
    curl_easy_setopt(h->curl, CURLOPT_RANGE, offset ? range : NULL);
    curl_easy_setopt(h->curl, CURLOPT_WRITEDATA, &t);
    CURLcode result = curl_easy_perform(h->curl);
    free(url);

    long code = 0;
    curl_easy_getinfo(h->curl, CURLINFO_RESPONSE_CODE, &code);
    MOE_TRY(t.status);
    if (code >= 400 || (result == CURLE_OK && code != 200 && code != 206))
        return fail_http(h, name, code, err);
    if (result != CURLE_OK)
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot download: %s", name,
                        *h->cause ? h->cause : curl_easy_strerror(result));
    return MOE_OK;
}

moe_status moe_hub_client_next_page(moe_hub_client *h, const char **target, moe_error *err)
{
    *target = NULL;
    struct curl_header *link;
    if (curl_easy_header(h->curl, "Link", 0, CURLH_HEADER, -1, &link) != CURLHE_OK)
        return MOE_OK;
    const char *relation = strstr(link->value, "rel=\"next\"");
    const char *url = relation ? memrchr(link->value, '<', relation - link->value) : NULL;
    if (!url)
        return MOE_OK;
    /* Only the path is used. Mirrors pass on the hub's own address, and the token must stay with the endpoint. */
    const char *path = strstr(url, "/api/"), *end = strchr(url, '>');
    if (!path || !end || path > end)
        return moe_fail(err, MOE_EINPUT, "the hub's list of files has a malformed link to its next page");
    free(h->next_page);
    *target = h->next_page = strndup(path, end - path);
    return *target ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
}
