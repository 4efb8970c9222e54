#include "coordinator/server/batch/batch.h"

#include "base/heap.h"
#include "base/json.h"
#include "coordinator/chat/reply/family.h"
#include "coordinator/server/batch/journal.h"
#include "coordinator/server/openai/completion.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Bad lines make no job; this many in a row are written before more are read. */
enum { MAX_UNWRITTEN_BYTES = 1 << 20 };

/* About as many requests as the largest input can hold. */
enum { MAX_LINES = 1 << 22 };

struct moe_batch {
    moe_batch_line *lines;
    size_t next; /* to submit */
    moe_journal journal;
    moe_bytes records; /* not yet written */
    moe_batch_progress progress;
};

typedef struct {
    moe_batch *batch;
    const moe_batch_line *line;
    json_t *custom_id;
} order;

static moe_status split_lines(moe_batch *b, const char *input, size_t length, moe_error *err)
{
    moe_bytes lines = {0};
    for (size_t at = 0, number = 1; at < length && lines.length <= MAX_LINES * sizeof *b->lines; number++) {
        const char *end = memchr(input + at, '\n', length - at);
        size_t n = end ? (size_t)(end - input) - at : length - at;
        moe_span text = moe_span_trim(input + at, n);
        if (text.length)
            moe_bytes_add(&lines, &(moe_batch_line){text.text, text.length, .number = number}, sizeof(moe_batch_line));
        at += n + 1;
    }
    b->lines = (moe_batch_line *)lines.data;
    b->progress.total = lines.length / sizeof *b->lines;
    if (b->progress.total > MAX_LINES)
        return moe_fail(err, MOE_EINPUT, "-i: has more than %d lines; split it", MAX_LINES);
    return lines.failed ? moe_fail(err, MOE_ENOMEM, "out of memory") : MOE_OK;
}

moe_status moe_batch_open(const char *input, size_t length, const char *output_path, moe_batch **out, moe_error *err)
{
    *out = NULL;
    moe_batch *b = calloc(1, sizeof *b);
    if (!b)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    b->journal.fd = -1;
    moe_status st = split_lines(b, input, length, err);
    if (st == MOE_OK)
        st = moe_journal_open(&b->journal, output_path, b->lines, b->progress.total, err);
    if (st != MOE_OK) {
        moe_batch_close(b);
        return st;
    }
    for (size_t i = 0; i < b->progress.total; i++) {
        b->progress.done += b->lines[i].is_done;
        b->progress.failed += b->lines[i].has_failed;
    }
    b->progress.resumed = b->progress.done;
    *out = b;
    return MOE_OK;
}

void moe_batch_close(moe_batch *b)
{
    if (!b)
        return;
    moe_journal_close(&b->journal);
    moe_bytes_free(&b->records);
    moe_free(b->lines);
    free(b);
}

moe_batch_progress moe_batch_read_progress(const moe_batch *b)
{
    return b->progress;
}

static void begin_record(moe_batch *b, const moe_batch_line *line, json_t *custom_id, bool has_failed)
{
    moe_journal_begin_record(line, &b->records);
    moe_bytes_puts(&b->records, ",\"custom_id\":");
    moe_wire_dump(&b->records, json_is_string(custom_id) ? json_incref(custom_id) : json_null());
    b->progress.done++;
    b->progress.failed += has_failed;
}

static void record_bad_line(moe_batch *b, const moe_batch_line *line, json_t *custom_id, const char *message)
{
    begin_record(b, line, custom_id, true);
    moe_bytes_printf(
        &b->records,
        ",\"response\":null,\"error\":{\"code\":\"invalid_request\",\"line\":%zu,\"message\":", line->number);
    moe_bytes_quote(&b->records, message, strlen(message));
    moe_bytes_puts(&b->records, "}}\n");
}

static void record_response(void *context, int status, const moe_bytes *body)
{
    order *o = context;
    moe_bytes *out = &o->batch->records;
    begin_record(o->batch, o->line, o->custom_id, status != 200);
    moe_bytes_printf(out, ",\"response\":{\"status_code\":%d,\"request_id\":\"line_%zu\",\"body\":", status,
                     o->line->number);
    moe_bytes_add(out, body->data, body->length);
    moe_bytes_puts(out, "},\"error\":null}\n");
    out->failed |= body->failed;
    json_decref(o->custom_id);
    free(o);
}

moe_status moe_batch_parse_line(const char *text, size_t length, json_t **out, moe_endpoint *endpoint, moe_error *err)
{
    MOE_TRY(moe_wire_parse(text, length, out, err));
    const json_t *request = *out;
    const json_t *url = json_object_get(request, "url"), *method = moe_wire_field(request, "method");
    bool is_chat = moe_json_is_text(url, "/v1/chat/completions");
    *endpoint = is_chat ? MOE_API_CHAT : MOE_API_TEXT;
    if (!json_is_string(json_object_get(request, "custom_id")))
        return moe_fail(err, MOE_EINPUT, "custom_id: expected a string");
    if (method && (json_string_length(method) != 4 || strcasecmp(json_string_value(method), "POST") != 0))
        return moe_fail(err, MOE_EINPUT, "method: expected POST");
    if (!is_chat && !moe_json_is_text(url, "/v1/completions"))
        return moe_fail(err, MOE_EINPUT, "url: expected /v1/chat/completions or /v1/completions");
    if (!json_is_object(json_object_get(request, "body")))
        return moe_fail(err, MOE_EINPUT, "body: expected an object");
    return MOE_OK;
}

static moe_status submit(moe_batch *b, const moe_service *service, const moe_batch_line *line, moe_endpoint endpoint,
                         json_t *request, moe_error *err)
{
    json_t *id = json_object_get(request, "custom_id");
    if (json_object_getn(b->journal.custom_ids, json_string_value(id), json_string_length(id)))
        return moe_fail(err, MOE_EINPUT, "custom_id: an earlier line has the same");

    order *o = malloc(sizeof *o);
    if (!o || json_object_setn_new(b->journal.custom_ids, json_string_value(id), json_string_length(id), json_true())) {
        free(o);
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    }
    *o = (order){b, line, json_incref(id)};
    moe_completion_start(service, endpoint, json_object_get(request, "body"),
                         &(moe_sink){o, .finish = record_response});
    return MOE_OK;
}

static moe_status start_line(moe_batch *b, const moe_service *service, const moe_batch_line *line, moe_error *err)
{
    json_t *request;
    moe_endpoint endpoint;
    moe_status st = moe_batch_parse_line(line->text, line->length, &request, &endpoint, err);
    if (st == MOE_OK)
        st = submit(b, service, line, endpoint, request, err);
    if (st == MOE_EINPUT)
        record_bad_line(b, line, json_object_get(request, "custom_id"), err->message);
    json_decref(request);
    return st == MOE_EINPUT ? MOE_OK : st;
}

static int count_jobs(moe_scheduler *s)
{
    moe_scheduler_stats stats = moe_scheduler_read_stats(s);
    return stats.running + stats.waiting;
}

moe_status moe_batch_step(moe_batch *b, const moe_service *service, int n_jobs, moe_error *err)
{
    while (b->next < b->progress.total && count_jobs(service->scheduler) < n_jobs &&
           b->records.length < MAX_UNWRITTEN_BYTES) {
        const moe_batch_line *line = &b->lines[b->next++];
        if (!line->is_done)
            MOE_TRY(start_line(b, service, line, err));
    }
    /* If the runtime is lost, its jobs' failures stay unwritten, so that the next run tries them again. */
    MOE_TRY(moe_scheduler_step(service->scheduler, err));
    MOE_TRY(moe_journal_append(&b->journal, &b->records, err));
    moe_bytes_clear(&b->records);
    return b->progress.done == b->progress.total ? moe_journal_sync(&b->journal, err) : MOE_OK;
}
