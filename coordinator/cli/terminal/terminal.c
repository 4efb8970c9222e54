#include "coordinator/cli/terminal/terminal.h"

#include "coordinator/cli/terminal/answer.h"
#include "coordinator/cli/terminal/editor.h"
#include "coordinator/cli/terminal/interrupt.h"

#include <stdlib.h>
#include <string.h>

static const char greeting[] = "Ctrl-C stops an answer, Ctrl-D leaves, /help lists the keys.";
static const char help[] = "Enter              send the message\n"
                           "Alt-Enter          start a new line; so does Enter after a \\\n"
                           "Up, Down, Ctrl-R   earlier messages\n"
                           "Ctrl-C             stop the answer, or discard the message\n"
                           "/clear             forget the conversation\n"
                           "/exit, Ctrl-D      leave";

static void note(const char *text)
{
    moe_display_dim(stderr, true);
    fputs(text, stderr);
    moe_display_dim(stderr, false);
    fputs("\n\n", stderr);
}

/* An answer that was stopped stays in the conversation as far as it came. Stopped before its content, it is dropped
 * with its question. */
static moe_status record(moe_conversation *c, const moe_answer *a, moe_error *err)
{
    if (!a->message || a->end != MOE_FINISH_CANCELLED || json_string_length(json_object_get(a->message, "content")) > 0)
        return moe_conversation_add(c, json_incref(a->message), err);
    moe_conversation_drop_last(c);
    return MOE_OK;
}

static moe_status answer_request(moe_conversation *c, const moe_request *request, moe_error *err)
{
    moe_answer answer = {0};
    moe_status st = moe_answer_generate(c->run, &c->served->service, request, &answer, err);
    if (st == MOE_OK)
        st = record(c, &answer, err);
    if (st == MOE_OK) {
        fputs(answer.display.in_line ? "\n" : "", stdout); /* between answers that go to a file */
        fflush(stdout);
        fputc('\n', stderr);
        moe_display_dim(stderr, true);
        moe_answer_print_speed(&answer);
        moe_display_dim(stderr, false);
        fputs("\n\n", stderr);
    }
    moe_answer_free(&answer);
    return st;
}

/* A message that cannot be answered is dropped, and the chat goes on. */
static moe_status take_turn(moe_conversation *c, const moe_text *text, moe_error *err)
{
    MOE_TRY(moe_conversation_add_text(c, "user", text->bytes, text->length, err));
    moe_request request;
    moe_answer_init_request(c->run, &c->served->service, &request);
    moe_status st = moe_conversation_render(c, MOE_CHAT_FIND_HISTORY, &request, err);
    if (st == MOE_OK && request.prompts[0].count >= (size_t)c->run->context)
        st = moe_fail(
            err, MOE_EINPUT,
            "this makes %zu tokens, but the context holds %d with the answer; /clear starts anew, and -c sets the size",
            request.prompts[0].count, c->run->context);
    if (st == MOE_OK) {
        st = answer_request(c, &request, err);
    } else if (st == MOE_EINPUT || st == MOE_ELENGTH) {
        fprintf(stderr, "moerun: %s\n\n", err->message);
        moe_conversation_drop_last(c);
        st = MOE_OK;
    }
    moe_request_free(&request);
    return st;
}

/* Only a whole message is a command, so a path or a pasted comment goes to the model. */
static moe_status take_turns(moe_conversation *c, moe_editor *editor, moe_error *err)
{
    moe_status st = MOE_OK;
    for (bool done = false; !done && st == MOE_OK;) {
        moe_text text;
        MOE_TRY(moe_editor_read(editor, &text, err));
        if (!text.bytes || strcmp(text.bytes, "/exit") == 0 || strcmp(text.bytes, "/quit") == 0) {
            done = true;
        } else if (strcmp(text.bytes, "/help") == 0) {
            note(help);
        } else if (strcmp(text.bytes, "/clear") == 0) {
            moe_conversation_clear(c);
            note("The conversation starts anew.");
        } else {
            st = take_turn(c, &text, err);
        }
        free(text.bytes);
    }
    return st;
}

moe_status moe_terminal_chat(moe_conversation *c, moe_error *err)
{
    moe_run *r = c->run;
    moe_editor *editor;
    MOE_TRY(moe_editor_open(&editor, err));
    /* However small the cache is, it keeps what the next turn needs. */
    moe_scheduler_settings limits = {.parallel = 1, .cache_bytes = 1};
    moe_status st = moe_service_load(r, r->context, limits, c->served, err);
    if (st == MOE_OK) {
        moe_interrupt_catch();
        note(greeting);
        st = take_turns(c, editor, err);
    }
    moe_editor_close(editor);
    return st == MOE_OK ? moe_run_report(r, NULL, err) : st;
}
