/* Turns the bytes of a file into UTF-8 with LF, within a limit on their number. */
#include "base/utf8.h"
#include "coordinator/cli/io/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utf8proc.h>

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

static int32_t utf16_unit(const moe_text *text, size_t at, bool big_endian)
{
    const unsigned char *b = (const unsigned char *)text->bytes + at;
    return big_endian ? b[0] << 8 | b[1] : b[1] << 8 | b[0];
}

/* A surrogate without its partner becomes U+FFFD. */
static moe_status convert_utf16(moe_text *text, bool big_endian, const char *name, moe_error *err)
{
    if (text->length % 2 != 0)
        return moe_fail(err, MOE_EINPUT, "%s: starts like UTF-16 but has an odd length; save it as UTF-8", name);
    utf8proc_uint8_t *out = malloc(text->length / 2 * 3 + 1);
    if (!out)
        return moe_fail(err, MOE_ENOMEM, "%s: out of memory", name);

    size_t length = 0;
    for (size_t at = 2; at < text->length; at += 2) {
        int32_t character = utf16_unit(text, at, big_endian);
        int32_t next = at + 2 < text->length ? utf16_unit(text, at + 2, big_endian) : 0;
        if ((character & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00) {
            character = 0x10000 + ((character & 0x3ff) << 10 | (next & 0x3ff));
            at += 2;
        } else if ((character & 0xf800) == 0xd800) {
            character = 0xfffd;
        }
        length += utf8proc_encode_char(character, out + length);
    }
    free(text->bytes);
    *text = (moe_text){(char *)out, length};
    return MOE_OK;
}

static moe_status normalize(moe_text *text, const char *name, moe_error *err)
{
    size_t start = moe_utf8_mark_bytes(text->bytes, text->length);
    if (is_utf16(text))
        MOE_TRY(convert_utf16(text, text->bytes[0] == '\xfe', name, err));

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
