#include "coordinator/server/routes.h"

#include "coordinator/server/metrics.h"
#include "coordinator/server/openai/completion.h"
#include "coordinator/server/openai/error.h"
#include "coordinator/server/wire/tokens.h"

#include <openssl/crypto.h>
#include <string.h>
#include <strings.h>

typedef enum { CHAT, TEXT, TOKENIZE, DETOKENIZE, HEALTH, METRICS, MODELS, MODEL, N_ROUTES, FIRST_GET = HEALTH } route;

static const char JSON[] = "application/json";

/* Each path is served with "/v1" before it and without. */
static route route_of(const char *path)
{
    static const char *const paths[] = {"/chat/completions", "/completions", "/tokenize", "/detokenize",
                                        "/health",           "/metrics",     "/models"};
    path += strncmp(path, "/v1/", 4) == 0 ? 3 : 0;
    for (route r = 0; r < MODEL; r++)
        if (strcmp(path, paths[r]) == 0)
            return r;
    return strncmp(path, "/models/", 8) == 0 ? MODEL : N_ROUTES;
}

static bool is_authorised(const char *key, const char *header)
{
    static const char scheme[] = "Bearer ";
    if (!key || !header || strncasecmp(header, scheme, sizeof scheme - 1) != 0)
        return !key;
    const char *given = header + sizeof scheme - 1;
    return strlen(given) == strlen(key) && CRYPTO_memcmp(given, key, strlen(key)) == 0;
}

void moe_routes_write_error(const moe_http_request *request, int status, const char *message, moe_bytes *out)
{
    (void)request; /* every path has OpenAI's errors */
    moe_openai_error(out, status, status == 401 ? "invalid_api_key" : NULL, message);
}

static void write_model(const moe_routes *routes, const moe_service *service, moe_bytes *out)
{
    moe_bytes_puts(out, "{\"id\":");
    moe_bytes_quote(out, service->name, strlen(service->name));
    moe_bytes_printf(out, ",\"object\":\"model\",\"created\":%ld,\"owned_by\":\"moerun\",\"max_model_len\":%d}",
                     routes->started, service->context);
}

static void answer_get(const moe_routes *routes, route r, moe_http_call *call)
{
    const moe_service *service = routes->service;
    const char *trouble = r == HEALTH ? moe_scheduler_trouble(service->scheduler) : NULL;
    if (trouble) {
        moe_http_refuse(call, 503, trouble);
        return;
    }
    moe_bytes out = {0};
    if (r == HEALTH) {
        moe_bytes_puts(&out, "{\"status\":\"ok\"}");
    } else if (r == METRICS) {
        moe_scheduler_stats runtime = moe_scheduler_read_stats(service->scheduler);
        moe_http_stats http = moe_http_read_stats(routes->http);
        moe_write_metrics(&runtime, &http, &out);
    } else {
        moe_bytes_puts(&out, r == MODELS ? "{\"object\":\"list\",\"data\":[" : "");
        write_model(routes, service, &out);
        moe_bytes_puts(&out, r == MODELS ? "]}" : "");
    }
    moe_http_respond(call, 200, r == METRICS ? "text/plain; version=0.0.4" : JSON, &out);
    moe_bytes_free(&out);
}

bool moe_routes_screen(const moe_routes *routes, moe_http_call *call, const moe_http_request *request)
{
    route r = route_of(request->path);
    const char *method = strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;
    if (strcmp(method, "OPTIONS") == 0)
        moe_http_respond(call, 200, "text/plain", &(moe_bytes){0});
    else if (r != HEALTH && !is_authorised(routes->api_key, request->authorization))
        moe_http_refuse(call, 401, "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'");
    else if (r == N_ROUTES)
        moe_http_refuse(call, 404, "no such path; see /v1/chat/completions, /v1/completions and /v1/models");
    else if (strcmp(method, r < FIRST_GET ? "POST" : "GET") != 0)
        moe_http_refuse(call, 405, r < FIRST_GET ? "this path takes POST" : "this path takes GET");
    else if (!routes->service)
        moe_http_refuse(call, 503, "the model is loading");
    else if (r >= FIRST_GET)
        answer_get(routes, r, call);
    else
        return true;
    return false;
}

static void send_events(void *call, moe_bytes *events)
{
    moe_http_stream(call, events);
}

static void finish(void *call, int status, moe_bytes *body)
{
    if (body)
        moe_http_respond(call, status, JSON, body);
    else
        moe_http_end_stream(call);
}

static moe_status answer_post(const moe_service *service, route r, const json_t *body, moe_http_call *call,
                              uint64_t arrived_ns, moe_error *err)
{
    if (r == CHAT || r == TEXT) {
        moe_sink sink = {call, moe_http_abandoned(call), arrived_ns, send_events, finish};
        moe_completion_start(service, r == CHAT ? MOE_API_CHAT : MOE_API_TEXT, body, &sink);
        return MOE_OK;
    }
    moe_bytes out = {0};
    moe_status st = (r == TOKENIZE ? moe_answer_tokenize : moe_answer_detokenize)(service->vocab, body, &out, err);
    st = moe_account_check(st, err);
    if (st == MOE_OK)
        moe_http_respond(call, 200, JSON, &out);
    moe_bytes_free(&out);
    return st;
}

void moe_routes_handle(const moe_routes *routes, moe_http_call *call, const moe_http_request *request)
{
    json_t *body = NULL;
    moe_error err;
    moe_account_enter(moe_http_account(call));
    moe_status st = *moe_http_abandoned(call)
                        ? moe_fail(&err, MOE_EINPUT, "the client has left")
                        : moe_wire_parse(moe_bytes_text(&request->body), request->body.length, &body, &err);
    moe_http_release_body(call);
    st = moe_account_check(st, &err);
    if (st == MOE_OK)
        st = answer_post(routes->service, route_of(request->path), body, call, request->arrived_ns, &err);
    moe_account_enter(NULL);
    json_decref(body);
    if (st != MOE_OK)
        moe_http_refuse(call, moe_wire_status(st), err.message);
}
