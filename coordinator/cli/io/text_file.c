/* Turns the bytes of a file into UTF-8 with LF, within a limit on their number. */
#include "base/utf8.h"
#include "coordinator/cli/io/input.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { FIRST_READ_BYTES = 64 << 10, BYTES_PER_NUL = 16 };

const char *moe_input_name(const char *path)
{
    return moe_is_standard_stream(path) ? "standard input" : path;
}

static bool starts_with(const moe_text *text, const char *mark, size_t length)
{
    return text->length >= length && memcmp(text->bytes, mark, length) == 0;
}

static bool is_utf16(const moe_text *text)
{
    return starts_with(text, "\xfe\xff", 2) || starts_with(text, "\xff\xfe", 2);
}

/* Judges a file by its start. A stray NUL is text. */
static moe_status check_is_text(const moe_text *start, const char *name, moe_error *err)
{
    if (starts_with(start, "\xff\xfe\0\0", 4) || starts_with(start, "\0\0\xfe\xff", 4))
        return moe_fail(err, MOE_EINPUT, "%s: is UTF-32; save it as UTF-8", name);
    size_t nuls = 0;
    for (size_t at = 0; at < start->length; at++)
        nuls += start->bytes[at] == '\0';
    if (nuls > 1 && nuls >= start->length / BYTES_PER_NUL && !is_utf16(start))
        return moe_fail(
            err, MOE_EINPUT,
            "%s: is full of NUL bytes, like binary data or UTF-16 without a byte order mark; give UTF-8 text", name);
    return MOE_OK;
}

/* Reads until `text` has `capacity` bytes or the file ends. */
static moe_status fill(int fd, const char *name, size_t capacity, moe_text *text, moe_error *err)
{
    char *bytes = realloc(text->bytes, capacity);
    if (!bytes)
        return moe_fail(err, MOE_ENOMEM, "%s: out of memory", name);
    text->bytes = bytes;
    for (ssize_t got = 1; got > 0 && text->length < capacity; text->length += got) {
        got = TEMP_FAILURE_RETRY(read(fd, bytes + text->length, capacity - text->length));
        if (got < 0)
            return moe_fail(err, MOE_EINPUT, "%s: cannot read: %s", name, strerror(errno));
    }
    return MOE_OK;
}

static moe_status too_large(const char *name, size_t limit_bytes, moe_error *err)
{
    return moe_fail(err, MOE_EINPUT, "%s: is larger than the limit of %zu MiB; shorten or split it", name,
                    limit_bytes >> 20);
}

/* Leaves room for a NUL after the last byte. */
static moe_status read_all(int fd, const char *name, size_t limit_bytes, moe_text *text, moe_error *err)
{
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_size - lseek(fd, 0, SEEK_CUR) > (off_t)limit_bytes)
        return too_large(name, limit_bytes, err);
    size_t capacity = FIRST_READ_BYTES;
    MOE_TRY(fill(fd, name, capacity, text, err));
    MOE_TRY(check_is_text(text, name, err));
    while (text->length == capacity && capacity <= limit_bytes) {
        capacity = 2 * capacity < limit_bytes ? 2 * capacity : limit_bytes + 1;
        MOE_TRY(fill(fd, name, capacity, text, err));
    }
    return text->length > limit_bytes ? too_large(name, limit_bytes, err) : MOE_OK;
}

/* Drops the byte order mark. A surrogate without its partner, at which iconv stops, becomes U+FFFD. */
static moe_status convert_utf16(moe_text *text, const char *name, moe_error *err)
{
    if (text->length % 2 != 0)
        return moe_fail(err, MOE_EINPUT, "%s: starts like UTF-16 but has an odd length; save it as UTF-8", name);
    iconv_t converter = iconv_open("UTF-8", text->bytes[0] == '\xfe' ? "UTF-16BE" : "UTF-16LE");
    if ((intptr_t)converter == -1)
        return moe_fail(err, MOE_ESYSTEM, "%s: iconv cannot read UTF-16 here; save it as UTF-8", name);
    size_t left = text->length - 2, room = left / 2 * 3;
    char *in = text->bytes + 2, *start = malloc(room + 1), *out = start;
    for (; start && iconv(converter, &in, &left, &out, &room) == (size_t)-1; in += 2, left -= 2, room -= 3)
        out = stpcpy(out, "\xef\xbf\xbd");
    iconv_close(converter);
    free(text->bytes);
    *text = (moe_text){start, out - start};
    return start ? MOE_OK : moe_fail(err, MOE_ENOMEM, "%s: out of memory", name);
}

static moe_status normalize(moe_text *text, const char *name, moe_error *err)
{
    size_t start = moe_utf8_mark_bytes(text->bytes, text->length);
    if (is_utf16(text))
        MOE_TRY(convert_utf16(text, name, err));

    size_t length = 0;
    for (size_t at = start; at < text->length; at++)
        if (text->bytes[at] != '\r' || at + 1 == text->length || text->bytes[at + 1] != '\n')
            text->bytes[length++] = text->bytes[at];
    text->bytes[length] = '\0';
    text->length = length;
    return MOE_OK;
}

moe_status moe_read_text_within(const char *path, size_t limit_bytes, moe_text *out, moe_error *err)
{
    *out = (moe_text){0};
    const char *name = moe_input_name(path);
    int fd = moe_is_standard_stream(path) ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return moe_fail(err, MOE_EINPUT, "%s: cannot open: %s", name, strerror(errno));
    moe_status st = read_all(fd, name, limit_bytes, out, err);
    close(fd);
    if (st == MOE_OK)
        st = normalize(out, name, err);
    if (st != MOE_OK) {
        free(out->bytes);
        *out = (moe_text){0};
    }
    return st;
}

moe_status moe_read_text(const char *path, moe_text *out, moe_error *err)
{
    return moe_read_text_within(path, MOE_MAX_TEXT_BYTES, out, err);
}
