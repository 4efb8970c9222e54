#include "coordinator/cli/terminal/editor.h"

#include "base/utf8.h"
#include "coordinator/cli/terminal/interrupt.h"

#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>
#include <wchar.h>

enum { HISTORY_ENTRIES = 1000, POLL_MS = 100 };

/* When asked to, terminals put these around pasted text. */
#define PASTE_START L"\033[200~"
#define PASTE_END L"\033[201~"

struct moe_editor {
    EditLine *line;
    History *history;
    bool marks_pastes;
    bool is_continued; /* the message has lines already */

    moe_utf8_stream utf8;
    char decoded[MOE_UTF8_ROOM(1)];
    size_t n_decoded, n_taken;
};

static moe_editor *editor_of(EditLine *line)
{
    void *editor;
    el_get(line, EL_CLIENTDATA, &editor);
    return editor;
}

static const char *prompt(EditLine *line)
{
    return editor_of(line)->is_continued ? ". " : "> ";
}

/* libedit's own reader drops broken UTF-8 in silence, and misses a Ctrl-C that another thread takes. */
static int read_character(EditLine *line, wchar_t *out)
{
    moe_editor *e = editor_of(line);
    while (e->n_taken == e->n_decoded) {
        if (moe_interrupted()) {
            errno = EINTR;
            return -1;
        }
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, POLL_MS) < 1)
            continue;
        char byte;
        if (read(STDIN_FILENO, &byte, 1) < 1)
            return 0;
        e->n_decoded = moe_utf8_push(&e->utf8, &byte, 1, e->decoded);
        e->n_taken = 0;
    }
    int32_t point;
    e->n_taken +=
        utf8proc_iterate((const uint8_t *)e->decoded + e->n_taken, (ssize_t)(e->n_decoded - e->n_taken), &point);
    *out = point;
    return 1;
}

static unsigned char insert_newline(EditLine *line, wint_t key)
{
    (void)key;
    el_winsertstr(line, L"\n");
    return CC_REFRESH;
}

/* Pasted text is inserted as it is: no key in it edits or sends the message. */
static unsigned char insert_paste(EditLine *line, wint_t key)
{
    (void)key;
    wchar_t held[sizeof PASTE_END / sizeof(wchar_t)] = L"", character;
    for (size_t n_held = 0; wcscmp(held, PASTE_END) != 0 && el_wgetc(line, &character) == 1;) {
        if (character != PASTE_END[n_held] && n_held) {
            el_winsertstr(line, held);
            n_held = 0;
        }
        if (character == PASTE_END[n_held])
            held[n_held++] = character;
        else
            el_winsertstr(line, (wchar_t[]){character == L'\r' ? L'\n' : character ? character : 0xfffd, 0});
        held[n_held] = 0;
    }
    return CC_REFRESH;
}

static void configure(moe_editor *e)
{
    HistEvent event;
    history(e->history, &event, H_SETSIZE, HISTORY_ENTRIES);
    history(e->history, &event, H_SETUNIQUE, 1);
    el_set(e->line, EL_CLIENTDATA, e);
    el_set(e->line, EL_HIST, history, e->history);
    el_set(e->line, EL_PROMPT, prompt);
    el_set(e->line, EL_EDITOR, "emacs");
    el_set(e->line, EL_SIGNAL, 1); /* restores the terminal around Ctrl-Z and a kill */
    el_wset(e->line, EL_GETCFN, read_character);
    el_wset(e->line, EL_ADDFN, L"insert-newline", L"Start a new line", insert_newline);
    el_wset(e->line, EL_ADDFN, L"insert-paste", L"Take pasted text", insert_paste);
    el_wset(e->line, EL_BIND, L"\033\n", L"insert-newline", NULL);
    el_wset(e->line, EL_BIND, L"\033\r", L"insert-newline", NULL);
    el_wset(e->line, EL_BIND, PASTE_START, L"insert-paste", NULL);
    el_wset(e->line, EL_BIND, L"\t", L"ed-insert", NULL);
    el_wset(e->line, EL_BIND, L"^R", L"em-inc-search-prev", NULL);
    el_wset(e->line, EL_BIND, L"^W", L"ed-delete-prev-word", NULL);
    el_wset(e->line, EL_BIND, L"\033[3~", L"ed-delete-next-char", NULL);
    el_source(e->line, NULL);
}

moe_status moe_editor_open(moe_editor **out, moe_error *err)
{
    *out = NULL;
    /* Models speak UTF-8, whatever the locale says. */
    bool is_utf8 = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    if (!is_utf8 && !setlocale(LC_CTYPE, "C.UTF-8"))
        return moe_fail(err, MOE_ESYSTEM, "chatting needs a UTF-8 locale; set LANG to one, or give -p TEXT");
    moe_editor *e = calloc(1, sizeof *e);
    if (!e || !(e->history = history_init()) || !(e->line = el_init("moerun", stdin, stderr, stderr))) {
        moe_editor_close(e);
        return moe_fail(err, MOE_ENOMEM, "out of memory for the line editor");
    }
    const char *term = getenv("TERM");
    e->marks_pastes = isatty(STDERR_FILENO) && term && strcmp(term, "dumb") != 0;
    configure(e);
    *out = e;
    return MOE_OK;
}

void moe_editor_close(moe_editor *e)
{
    if (!e)
        return;
    if (e->line)
        el_end(e->line);
    if (e->history)
        history_end(e->history);
    free(e);
}

/* Writes lines until one ends without a backslash. False if the input ends or Ctrl-C comes first. */
static bool read_lines(moe_editor *e, FILE *message)
{
    for (e->is_continued = false;; e->is_continued = true) {
        int count;
        el_resize(e->line);
        const char *line = el_gets(e->line, &count);
        if (!line || moe_interrupted())
            return false;
        size_t length = strlen(line);
        length -= length && line[length - 1] == '\n';
        bool goes_on = length && line[length - 1] == '\\';
        fwrite(line, 1, length - goes_on, message);
        if (!goes_on)
            return true;
        fputc('\n', message);
    }
}

moe_status moe_editor_read(moe_editor *e, moe_text *out, moe_error *err)
{
    for (;;) {
        *out = (moe_text){0};
        FILE *message = open_memstream(&out->bytes, &out->length);
        if (!message)
            return moe_fail(err, MOE_ENOMEM, "out of memory for the message");
        moe_interrupt_clear();
        fputs(e->marks_pastes ? "\033[?2004h" : "", stderr);
        bool is_complete = read_lines(e, message);
        fprintf(stderr, "%s%s", e->marks_pastes ? "\033[?2004l" : "", is_complete ? "" : "\n");
        bool is_stored = fclose(message) == 0 && out->bytes;
        if (is_stored && is_complete && out->bytes[strspn(out->bytes, " \t\n")]) {
            history(e->history, &(HistEvent){0}, H_ENTER, out->bytes);
            return MOE_OK;
        }
        free(out->bytes);
        *out = (moe_text){0};
        if (!is_stored)
            return moe_fail(err, MOE_ENOMEM, "out of memory for the message");
        if (!is_complete && !moe_interrupted())
            return MOE_OK;
    }
}
