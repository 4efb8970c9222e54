/* Writes answers into a connection's outbox, from any thread. No text of a client's ever goes into a header. */
#include "coordinator/server/http/state.h"

#include <string.h>

static const char *reason_of(int status)
{
    static const struct {
        int status;
        const char *reason;
    } reasons[] = {
        {200, "OK"},
        {400, "Bad Request"},
        {401, "Unauthorized"},
        {404, "Not Found"},
        {405, "Method Not Allowed"},
        {408, "Request Timeout"},
        {413, "Content Too Large"},
        {415, "Unsupported Media Type"},
        {429, "Too Many Requests"},
        {431, "Request Header Fields Too Large"},
        {503, "Service Unavailable"},
    };
    for (size_t i = 0; i < sizeof reasons / sizeof *reasons; i++)
        if (reasons[i].status == status)
            return reasons[i].reason;
    return "Internal Server Error";
}

static void add(moe_http_call *c, const char *bytes, size_t length)
{
    c->broken |= evbuffer_add(c->outbox, bytes, length) != 0;
}

/* Leaves the head open for the framing. */
static void add_head(moe_http_call *c, int status, const char *type)
{
    static const char cross_origin[] =
        "Access-Control-Allow-Origin: *\r\nAccess-Control-Allow-Headers: *, Authorization\r\n";
    c->status = status;
    c->closes = c->request.closes || moe_http_body_pending(&c->request) || c->http->stopping;
    c->broken |=
        evbuffer_add_printf(c->outbox, "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nCache-Control: no-store\r\n%s%s%s%s",
                            status, reason_of(status), type, c->closes ? "Connection: close\r\n" : "",
                            status == 429 || status == 503 ? "Retry-After: 1\r\n" : "",
                            status == 401 ? "WWW-Authenticate: Bearer\r\n" : "",
                            c->http->settings.cross_origin ? cross_origin : "") < 0;
}

/* The event is raised under the lock, since the loop's thread may free the connection as soon as it sees `ended`. */
static void post_and_unlock(moe_http_call *c, bool ended)
{
    c->ended = ended;
    event_active(c->wake, 0, 0);
    pthread_mutex_unlock(&c->lock);
}

static void send_whole(moe_http_call *c, int status, const char *type, const char *body, size_t length)
{
    pthread_mutex_lock(&c->lock);
    add_head(c, status, type);
    c->broken |= evbuffer_add_printf(c->outbox, "Content-Length: %zu\r\n\r\n", length) < 0;
    if (strcmp(c->request.method, "HEAD") != 0)
        add(c, body, length);
    post_and_unlock(c, true);
}

void moe_http_refuse(moe_http_call *call, int status, const char *message)
{
    moe_bytes body = {0};
    call->http->settings.write_error(&call->request, status, message, &body);
    send_whole(call, status, "application/json", moe_bytes_text(&body), body.failed ? 0 : body.length);
    moe_bytes_free(&body);
}

void moe_http_respond(moe_http_call *call, int status, const char *type, const moe_bytes *body)
{
    if (body->failed)
        moe_http_refuse(call, 503, "out of memory");
    else
        send_whole(call, status, type, moe_bytes_text(body), body->length);
}

/* An empty chunk is the last. HTTP/1.0 has no chunks, and ends a stream by closing. */
static void add_chunk(moe_http_call *c, const char *bytes, size_t length)
{
    bool chunked = !c->request.is_old;
    if (!c->status) {
        add_head(c, 200, "text/event-stream");
        c->broken |= evbuffer_add_printf(c->outbox, "X-Accel-Buffering: no\r\n%s\r\n",
                                         chunked ? "Transfer-Encoding: chunked\r\n" : "") < 0;
    }
    c->broken |= chunked && evbuffer_add_printf(c->outbox, "%zx\r\n", length) < 0;
    add(c, bytes, length);
    add(c, "\r\n", chunked ? 2 : 0);
}

void moe_http_stream(moe_http_call *call, const moe_bytes *events)
{
    pthread_mutex_lock(&call->lock);
    call->broken |= events->failed;
    if (events->length)
        add_chunk(call, events->data, events->length);
    post_and_unlock(call, false);
}

void moe_http_end_stream(moe_http_call *call)
{
    pthread_mutex_lock(&call->lock);
    add_chunk(call, "", 0);
    post_and_unlock(call, true);
}

const atomic_bool *moe_http_abandoned(const moe_http_call *call)
{
    return &call->abandoned;
}

void moe_http_release_body(moe_http_call *call)
{
    call->http->held_bytes -= call->held_bytes;
    call->held_bytes = 0;
    moe_bytes_free(&call->request.body);
}
