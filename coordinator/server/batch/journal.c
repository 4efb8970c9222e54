#include "coordinator/server/batch/journal.h"

#include "base/utf8.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static const char RECORD_START[] = "{\"id\":\"batch_req_";

void moe_journal_begin_record(const moe_batch_line *line, moe_bytes *out)
{
    moe_bytes_printf(out, "%s%zu_%016" PRIx64 "\"", RECORD_START, line->number, XXH3_64bits(line->text, line->length));
}

static int compare_number(const void *number, const void *line)
{
    size_t a = *(const size_t *)number, b = ((const moe_batch_line *)line)->number;
    return (a > b) - (a < b);
}

/* The input line whose result `text` is, or NULL. */
static moe_batch_line *line_of(const char *text, moe_batch_line *lines, size_t n_lines)
{
    if (!n_lines || strncmp(text, RECORD_START, sizeof RECORD_START - 1) != 0)
        return NULL;
    size_t number = strtoull(text + sizeof RECORD_START - 1, NULL, 10);
    moe_batch_line *line = bsearch(&number, lines, n_lines, sizeof *lines, compare_number);
    moe_bytes start = {0};
    if (line)
        moe_journal_begin_record(line, &start);
    bool matches = start.length && strncmp(text, start.data, start.length) == 0;
    moe_bytes_free(&start);
    return matches ? line : NULL;
}

static moe_status refuse(const moe_journal *j, size_t number, const char *cause, moe_error *err)
{
    return moe_fail(err, MOE_EINPUT, "%s: line %zu is %s, remove the file or choose another -o", j->path, number,
                    cause);
}

/* Finds whether `text` is the result of a line that had none yet. */
static moe_status use_record(moe_journal *j, const char *text, size_t length, moe_batch_line *line, bool *used,
                             moe_error *err)
{
    json_t *record = line && !line->is_done ? json_loadb(text, length, JSON_ALLOW_NUL, NULL) : NULL;
    *used = record != NULL;
    if (!record)
        return MOE_OK;
    const json_t *response = moe_wire_field(record, "response"), *id = json_object_get(record, "custom_id");
    line->is_done = true;
    line->has_failed = json_integer_value(json_object_get(response, "status_code")) != 200;
    bool failed = response && json_is_string(id) &&
                  json_object_setn_new(j->custom_ids, json_string_value(id), json_string_length(id), json_true());
    json_decref(record);
    return failed ? moe_fail(err, MOE_ENOMEM, "out of memory") : MOE_OK;
}

/* Users edit this file, to have a line tried again. Returns the next byte that their editors cannot have added. */
static int skip_blanks(FILE *file, size_t *number)
{
    int byte;
    while (isspace(byte = getc(file)))
        *number += byte == '\n';
    return ungetc(byte, file);
}

/*
 * Reads a line with its LF, but leaves the answer's body empty. That may be larger than memory, and may hold what
 * jansson cannot parse, such as a key with a NUL. It stops early if the line does not begin as a result does.
 */
static void read_outline(FILE *file, moe_bytes *out)
{
    enum { BODY_DEPTH = 3 };
    bool in_string = false, escaped = false;
    int64_t depth = 0;
    moe_bytes_clear(out);
    for (int byte; (byte = getc_unlocked(file)) != EOF;) {
        depth -= !in_string && (byte == '}' || byte == ']');
        if (depth < BODY_DEPTH || byte < ' ') /* no result has a control character, so one must spoil the outline */
            moe_bytes_add(out, &(char){(char)byte}, 1);
        depth += !in_string && (byte == '{' || byte == '[');
        in_string ^= byte == '"' && !escaped;
        escaped = in_string && byte == '\\' && !escaped;
        if (byte == '\n' || out->failed ||
            (out->length < sizeof RECORD_START && strncmp(out->data, RECORD_START, out->length) != 0))
            return;
    }
}

static moe_status read_records(moe_journal *j, FILE *file, moe_batch_line *lines, size_t n_lines, moe_error *err)
{
    char head[4];
    size_t number = 1, n = fread(head, 1, sizeof head, file);
    if (memchr(head, '\0', n))
        return refuse(j, 1, "not UTF-8; save it as that", err);
    fseek(file, (long)moe_utf8_mark_bytes(head, n), SEEK_SET);
    moe_status st = MOE_OK;
    moe_bytes outline = {0};
    for (; st == MOE_OK && skip_blanks(file, &number) != EOF; number++) {
        off_t start = ftello(file);
        read_outline(file, &outline);
        bool is_unfinished = feof(file), known = is_unfinished;
        if (outline.failed || ferror(file))
            break;
        if (!is_unfinished)
            st = use_record(j, outline.data, outline.length, line_of(outline.data, lines, n_lines), &known, err);
        else if (ftruncate(j->fd, start) != 0)
            st = moe_fail(err, MOE_ESYSTEM, "%s: cannot remove its unfinished line: %s", j->path, strerror(errno));
        if (!known)
            st = refuse(j, number, "no result of this input; undo any change", err);
    }
    if (st == MOE_OK && (outline.failed || !feof(file)))
        st = moe_fail(err, MOE_ESYSTEM, "%s: cannot read: %s", j->path, strerror(errno));
    moe_bytes_free(&outline);
    return st;
}

moe_status moe_journal_open(moe_journal *j, const char *path, moe_batch_line *lines, size_t n_lines, moe_error *err)
{
    bool is_standard = strcmp(path, "-") == 0;
    j->path = is_standard ? "standard output" : path;
    j->custom_ids = json_object();
    j->fd = is_standard ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                        : open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    struct stat info;
    if (j->fd < 0 || fstat(j->fd, &info) != 0)
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s", j->path, strerror(errno));
    if (is_standard || !S_ISREG(info.st_mode))
        return MOE_OK;
    if (flock(j->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return moe_fail(err, MOE_ESYSTEM, "%s: another batch is writing it", path);
    FILE *file = fopen(path, "re");
    if (!file)
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot read: %s", path, strerror(errno));
    moe_status st = read_records(j, file, lines, n_lines, err);
    fclose(file);
    return st;
}

moe_status moe_journal_append(moe_journal *j, const moe_bytes *records, moe_error *err)
{
    if (records->failed)
        return moe_fail(err, MOE_ENOMEM, "out of memory");
    for (size_t at = 0; at < records->length;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(j->fd, records->data + at, records->length - at));
        if (written < 0)
            return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s; the same command resumes", j->path,
                            strerror(errno));
        at += written;
    }
    return MOE_OK;
}

moe_status moe_journal_sync(moe_journal *j, moe_error *err)
{
    if (fdatasync(j->fd) != 0 && errno != EINVAL && errno != EROFS)
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s", j->path, strerror(errno));
    return MOE_OK;
}

void moe_journal_close(moe_journal *j)
{
    if (j->fd >= 0)
        close(j->fd);
    json_decref(j->custom_ids);
}
