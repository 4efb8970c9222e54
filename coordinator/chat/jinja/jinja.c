#include "coordinator/chat/jinja/jinja.h"

#include "base/heap.h"
#include "coordinator/chat/jinja/evaluate.h"

#include <string.h>

/* Real templates stay below 50 kB. */
enum { MAX_SOURCE_BYTES = 1 << 20 };

struct moe_jinja {
    moe_arena *arena; /* holds this too */
    const char *name;
    const jj_node *statements;
};

typedef struct {
    const char *source;
    size_t length;
    moe_jinja *result;
} parsing;

typedef struct {
    const moe_jinja *template;
    const moe_jinja_input *in;
    moe_jinja_output *out;
} rendering;

static void parse(jj_context *c, void *data)
{
    parsing *job = data;
    moe_jinja *t = jj_alloc(c, 1, sizeof *t);
    size_t name_bytes = strlen(c->name) + 1;
    t->name = memcpy(jj_alloc(c, name_bytes, 1), c->name, name_bytes);
    t->statements = jj_parse(c, jj_lex(c, job->source, job->length));
    t->arena = c->arena;
    job->result = t;
}

moe_status moe_jinja_open(const char *source, size_t length, const char *name, moe_jinja **out, moe_error *err)
{
    *out = NULL;
    if (length > MAX_SOURCE_BYTES)
        return moe_fail(err, MOE_EINPUT, "%s: is larger than %d MiB, so it is no chat template", name,
                        MAX_SOURCE_BYTES >> 20);
    jj_context c;
    parsing job = {source, length, NULL};
    moe_status st = jj_run(&c, name, parse, &job, err);
    if (st != MOE_OK)
        moe_arena_free(c.arena);
    *out = job.result;
    return st;
}

void moe_jinja_close(moe_jinja *t)
{
    if (t)
        moe_arena_free(t->arena);
}

static void export(jj_context *c, jj_text t, moe_jinja_output *out)
{
    char scratch[4];
    size_t length = 0;
    for (size_t i = 0; i < t.length; i++)
        length += jj_encode_char(t.chars[i], scratch);
    out->text = moe_calloc(length + 1, 1);
    out->from_request = moe_calloc(length + 1, sizeof *out->from_request);
    if (!out->text || !out->from_request)
        jj_out_of_memory(c);
    for (size_t i = 0; i < t.length; i++)
        for (size_t n = jj_encode_char(t.chars[i], out->text + out->length); n > 0; n--)
            out->from_request[out->length++] = t.chars[i] & JJ_FROM_REQUEST;
    out->printed_none = c->printed_none;
}

static jj_dict variables(jj_context *c, const json_t *object, jj_json_origin origin)
{
    return json_is_object(object) ? *jj_from_json(c, object, &origin).dict : (jj_dict){0};
}

static void render(jj_context *c, void *data)
{
    const rendering *job = data;
    jj_scope own = {NULL, variables(c, job->in->own, (jj_json_origin){0})};
    jj_scope top = {&own, variables(c, job->in->request, (jj_json_origin){JJ_FROM_REQUEST, job->in->keywords})};
    jj_builder text = {.c = c};
    jj_execute(&text, &top, job->template->statements);
    export(c, jj_built(&text), job->out);
}

moe_status moe_jinja_render(const moe_jinja *t, const moe_jinja_input *in, moe_jinja_output *out, moe_error *err)
{
    *out = (moe_jinja_output){0};
    jj_context c;
    moe_status st = jj_run(&c, t->name, render, &(rendering){t, in, out}, err);
    moe_arena_free(c.arena);
    return st;
}

void moe_jinja_output_free(moe_jinja_output *out)
{
    moe_free(out->text);
    moe_free(out->from_request);
    *out = (moe_jinja_output){0};
}
