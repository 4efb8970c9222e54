#include "coordinator/cli/hub/client.h"

#include "base/numbers.h"
#include "coordinator/cli/hub/environment.h"
#include "coordinator/cli/io/progress.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_REDIRECTS = 10, CONNECT_TIMEOUT_S = 30 };

/* The hub counts its rate limits over five minutes, so a far longer wait is not worth sitting out. */
enum { MAX_RETRIES = 5, MAX_BACKOFF_S = 8, MAX_WAIT_S = 600 };

/* The hub's CDN refuses to send a very large file in one answer. */
enum { RANGE_BYTES = 1 << 30 };

struct moe_hub_client {
    moe_hub_environment environment;
    CURL *curl;
    bool has_connected;
    char *next_page;
    char cause[CURL_ERROR_SIZE];
};

/* One attempt at a request. */
typedef struct {
    moe_hub_client *client;
    const moe_hub_request *request;
    uint64_t offset; /* of the next byte */
    bool has_begun;
    moe_status status; /* the sink's */
    bool may_retry;    /* after a failure */
    moe_error *err;
} transfer;

static long response_code(const moe_hub_client *h)
{
    long code = 0;
    curl_easy_getinfo(h->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

/* One of the last response's headers of this name, or NULL. Valid until the next call. */
static const char *header(const moe_hub_client *h, const char *name, size_t index)
{
    struct curl_header *found;
    return curl_easy_header(h->curl, name, index, CURLH_HEADER, -1, &found) == CURLHE_OK ? found->value : NULL;
}

static moe_status begin_body(transfer *t, long code)
{
    t->has_begun = true;
    if (code == 200) {
        t->offset = 0;
        return MOE_OK;
    }
    const char *range = header(t->client, "Content-Range", 0);
    if (range && strncasecmp(range, "bytes ", 6) == 0 && strtoull(range + 6, NULL, 10) == t->offset)
        return MOE_OK;
    return moe_fail(t->err, MOE_EINPUT, "%s: the hub sends another range of bytes than was asked for; check any proxy",
                    t->request->name);
}

static size_t receive(char *bytes, size_t size, size_t length, void *context)
{
    (void)size; /* always 1 */
    transfer *t = context;
    long code = response_code(t->client);
    if (code != 200 && code != 206)
        return 0;
    if (!t->has_begun)
        t->status = begin_body(t, code);
    if (t->status == MOE_OK)
        t->status = t->request->sink(t->request->context, t->offset, bytes, length, t->err);
    t->offset += length;
    return t->status == MOE_OK ? length : 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl gives the types */
static int note_connection(void *client, char *peer, char *own, int peer_port, int own_port)
{
    (void)peer, (void)own, (void)peer_port, (void)own_port;
    ((moe_hub_client *)client)->has_connected = true;
    return CURL_PREREQFUNC_OK;
}

static moe_status start_curl(moe_hub_client *h, moe_error *err)
{
    const moe_hub_environment *e = &h->environment;
    h->curl = curl_easy_init();
    if (!h->curl)
        return moe_fail(err, MOE_ESYSTEM, "libcurl does not start");
    curl_easy_setopt(h->curl, CURLOPT_USERAGENT, "moerun/" MOE_VERSION);
    curl_easy_setopt(h->curl, CURLOPT_ERRORBUFFER, h->cause);
    curl_easy_setopt(h->curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(h->curl, CURLOPT_PREREQFUNCTION, note_connection);
    curl_easy_setopt(h->curl, CURLOPT_PREREQDATA, h);
    curl_easy_setopt(h->curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(h->curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(h->curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS);
    /* An older library could be sent from HTTPS to HTTP, and before 7.83 would take the token to another port. */
    if (curl_easy_setopt(h->curl, CURLOPT_REDIR_PROTOCOLS_STR,
                         strncasecmp(e->endpoint, "https", 5) ? "http,https" : "https"))
        return moe_fail(err, MOE_ESYSTEM, "-hf needs libcurl 7.85 or later, with HTTPS");
    curl_easy_setopt(h->curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(h->curl, CURLOPT_LOW_SPEED_TIME, e->stall_timeout_s);
    if (e->ca_file)
        curl_easy_setopt(h->curl, CURLOPT_CAINFO, e->ca_file);
    if (e->ca_folder)
        curl_easy_setopt(h->curl, CURLOPT_CAPATH, e->ca_folder);
    if (*e->token) {
        curl_easy_setopt(h->curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(h->curl, CURLOPT_XOAUTH2_BEARER, e->token);
    }
    return MOE_OK;
}

moe_status moe_hub_client_open(moe_hub_client **out, moe_error *err)
{
    *out = NULL;
    moe_hub_client *h = calloc(1, sizeof *h);
    if (!h)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    moe_status st = moe_hub_read_environment(&h->environment, err);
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
    free(h->next_page);
    free(h);
}

static moe_status fail_http(transfer *t, long code)
{
    const char *name = t->request->name, *reason = header(t->client, "X-Error-Message", 0);
    char answer[320];
    snprintf(answer, sizeof answer, "HTTP %ld%s%.280s", code, reason ? ": " : "", reason ? reason : "");
    if (code == 401 || code == 403)
        return moe_fail(t->err, MOE_EINPUT, "%s: is private, gated or does not exist (%s); %s", name, answer,
                        t->client->environment.remedy);
    if (code == 404)
        return moe_fail(t->err, MOE_EINPUT, "%s: does not exist on the hub (%s); check the name", name, answer);
    t->may_retry = code == 408 || code == 429 || code >= 500;
    return moe_fail(t->err, t->may_retry ? MOE_ESYSTEM : MOE_EINPUT, "%s: the hub answers %s", name, answer);
}

static moe_status fail_connection(transfer *t, CURLcode result)
{
    const moe_hub_client *h = t->client;
    const char *name = t->request->name, *cause = *h->cause ? h->cause : curl_easy_strerror(result);
    if (result == CURLE_SSL_CACERT_BADFILE && h->environment.ca_variable)
        return moe_fail(t->err, MOE_EINPUT, "%s: cannot read certificates from %s", h->environment.ca_variable,
                        h->environment.ca_file);
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        return moe_fail(t->err, MOE_EINPUT, "%s: cannot download: %s; SSL_CERT_FILE names the certificates to trust",
                        name, cause);
    /* A machine without a network, or with a wrong endpoint, is told so at once. */
    t->may_retry = h->has_connected && result != CURLE_TOO_MANY_REDIRECTS && result != CURLE_UNSUPPORTED_PROTOCOL;
    return moe_fail(t->err, MOE_ESYSTEM, "%s: cannot download: %s", name, cause);
}

/* Fetches an answer of the API, or the next range of a file. */
static moe_status attempt(transfer *t)
{
    moe_hub_client *h = t->client;
    const moe_hub_request *r = t->request;
    char range[48];
    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, t->offset,
             (r->bytes - t->offset > RANGE_BYTES ? t->offset + RANGE_BYTES : r->bytes) - 1);
    curl_easy_setopt(h->curl, CURLOPT_RANGE, r->bytes ? range : NULL);
    curl_easy_setopt(h->curl, CURLOPT_WRITEDATA, t);
    CURLcode result = curl_easy_perform(h->curl);

    long code = response_code(h);
    MOE_TRY(t->status);
    if (code == 404 && r->may_be_missing)
        return MOE_OK;
    if (code >= 400 || (result == CURLE_OK && code != 200 && code != 206))
        return fail_http(t, code);
    return result == CURLE_OK ? MOE_OK : fail_connection(t, result);
}

/* The seconds that the last response asks for, or else a time that doubles with each retry. */
static int64_t seconds_to_wait(const moe_hub_client *h, int retries)
{
    /* `RateLimit: "api";r=0;t=55` says that no request remains for 55 seconds, rounded down. */
    const char *limit = response_code(h) == 429 ? header(h, "RateLimit", 0) : NULL;
    char digits[10];
    if (limit && sscanf(limit, "%*[^;]; r = 0 ; t = %9[0-9]", digits) == 1)
        return strtol(digits, NULL, 10) + 1;
    curl_off_t seconds;
    if (header(h, "Retry-After", 0) && curl_easy_getinfo(h->curl, CURLINFO_RETRY_AFTER, &seconds) == CURLE_OK)
        return moe_max(seconds, 0);
    return moe_min(1 << retries, MAX_BACKOFF_S);
}

/* Waits before a retry, or adds to the failure in `err` why there is none. */
static moe_status back_off(const moe_hub_client *h, const moe_hub_request *r, int retries, moe_error *err)
{
    moe_error cause = *err;
    int64_t seconds = seconds_to_wait(h, retries);
    if (seconds > MAX_WAIT_S)
        return moe_fail(err, MOE_ESYSTEM, "%s; run the command again in %" PRId64 " minutes", cause.message,
                        seconds / 60 + (seconds % 60 > 0));
    if (retries == MAX_RETRIES)
        return moe_fail(err, MOE_ESYSTEM, "%s; run the command again%s", cause.message, r->bytes ? " to resume" : "");
    if (isatty(STDERR_FILENO))
        moe_erase_progress();
    fprintf(stderr, "%s; retry %d of %d in %d s\n", cause.message, retries + 1, MAX_RETRIES, (int)seconds);
    sleep(seconds);
    return MOE_OK;
}

moe_status moe_hub_client_get(moe_hub_client *h, const moe_hub_request *r, moe_error *err)
{
    char *url;
    if (asprintf(&url, "%s%s", h->environment.endpoint, r->target) < 0)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    curl_easy_setopt(h->curl, CURLOPT_URL, url);
    free(url);

    uint64_t offset = r->offset, furthest = offset;
    for (int retries = 0;;) {
        transfer t = {.client = h, .request = r, .offset = offset, .err = err};
        moe_status st = attempt(&t);
        if (st != MOE_OK && !t.may_retry)
            return st;
        if (r->bytes ? t.offset == r->bytes : st == MOE_OK)
            return MOE_OK;
        offset = r->bytes ? t.offset : 0;
        if (offset > furthest) { /* only attempts that get no further count as retries */
            furthest = offset;
            retries = 0;
            continue;
        }
        if (st == MOE_OK)
            moe_error_set(err, "%s: the hub sends fewer bytes than it lists", r->name);
        MOE_TRY(back_off(h, r, retries++, err));
    }
}

/* Only the path is used. Mirrors pass on the hub's own address, and the token must stay with the endpoint. */
static moe_status take_next_page(moe_hub_client *h, const char *url, size_t length, moe_error *err)
{
    const char *path = memmem(url, length, "/api/models/", strlen("/api/models/"));
    if (!path)
        return moe_fail(err, MOE_EINPUT, "the hub's list of files has a malformed link to its next page");
    h->next_page = strndup(path, url + length - path);
    return h->next_page ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory");
}

moe_status moe_hub_client_next_page(moe_hub_client *h, const char **target, moe_error *err)
{
    free(h->next_page);
    *target = h->next_page = NULL;
    regex_t next; /* a link of RFC 8288 that has "next" among its relations */
    if (regcomp(&next, "<([^>]*)>[^<]*;[ \t]*rel *= *(\"([^\"]* )?|'?)next([ \"';,]|$)", REG_EXTENDED | REG_ICASE))
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    regmatch_t match[2];
    const char *links = header(h, "Link", 0);
    for (size_t i = 1; links && regexec(&next, links, 2, match, 0) != 0; i++)
        links = header(h, "Link", i);
    regfree(&next);
    if (links)
        MOE_TRY(take_next_page(h, links + match[1].rm_so, match[1].rm_eo - match[1].rm_so, err));
    *target = h->next_page;
    return MOE_OK;
}
