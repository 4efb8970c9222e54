#include "coordinator/cli/input.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utf8proc.h>

/* An endless input must not fill memory. */
enum { MAX_INPUT_BYTES = 256 << 20 };

static bool is_standard_input(const char *path)
{
    return strcmp(path, "-") == 0;
}

const char *moe_input_name(const char *path)
{
    return is_standard_input(path) ? "standard input" : path;
}

/* Leaves room for a NUL after the last byte. */
static moe_status read_all(int fd, const char *name, moe_text *text, moe_error *err)
{
    for (size_t capacity = 0;;) {
        if (text->length == capacity) {
            capacity = capacity ? 2 * capacity : 64 << 10;
            if (capacity > MAX_INPUT_BYTES)
                return moe_fail(err, MOE_EINPUT, "%s: is %d MiB or larger; split it", name, MAX_INPUT_BYTES >> 20);
            char *bytes = realloc(text->bytes, capacity);
            if (!bytes)
                return moe_fail(err, MOE_ENOMEM, "%s: out of memory", name);
            text->bytes = bytes;
        }
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, text->bytes + text->length, capacity - text->length));
        if (got < 0)
            return moe_fail(err, MOE_EINPUT, "%s: cannot read: %s", name, strerror(errno));
        if (got == 0)
            return MOE_OK;
        text->length += got;
    }
}

static bool starts_with(const moe_text *text, const char *mark, size_t length)
{
    return text->length >= length && memcmp(text->bytes, mark, length) == 0;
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
    if (starts_with(text, "\xff\xfe\0\0", 4) || starts_with(text, "\0\0\xfe\xff", 4))
        return moe_fail(err, MOE_EINPUT, "%s: is UTF-32; save it as UTF-8", name);
    size_t start = starts_with(text, "\xef\xbb\xbf", 3) ? 3 : 0;
    bool big_endian = starts_with(text, "\xfe\xff", 2);
    if (big_endian || starts_with(text, "\xff\xfe", 2))
        MOE_TRY(convert_utf16(text, big_endian, name, err));

    size_t length = 0;
    for (size_t at = start; at < text->length; at++)
        if (text->bytes[at] != '\r' || at + 1 == text->length || text->bytes[at + 1] != '\n')
            text->bytes[length++] = text->bytes[at];
    text->bytes[length] = '\0';
    text->length = length;
    return MOE_OK;
}

moe_status moe_read_text(const char *path, moe_text *out, moe_error *err)
{
    *out = (moe_text){0};
    const char *name = moe_input_name(path);
    int fd = is_standard_input(path) ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return moe_fail(err, MOE_EINPUT, "%s: cannot open: %s", name, strerror(errno));
    moe_status st = read_all(fd, name, out, err);
    close(fd);
    if (st == MOE_OK)
        st = normalize(out, name, err);
    if (st != MOE_OK) {
        free(out->bytes);
        *out = (moe_text){0};
    }
    return st;
}

moe_status moe_read_prompt(const moe_options *o, moe_text *out, moe_error *err)
{
    *out = (moe_text){0};
    if (o->prompt) {
        *out = (moe_text){strdup(o->prompt), strlen(o->prompt)};
        return out->bytes ? MOE_OK : moe_fail(err, MOE_ENOMEM, "out of memory for the prompt");
    }
    if (!o->file && isatty(STDIN_FILENO))
        return moe_fail(err, MOE_EUSAGE, "no prompt: give -p TEXT or -f FILE, or pipe the text in");
    return moe_read_text(o->file ? o->file : "-", out, err);
}

moe_status moe_read_chat(const moe_options *o, const moe_gguf *g, const moe_vocab *vocab, moe_chat **out,
                         moe_error *err)
{
    *out = NULL;
    if (!o->template_file)
        return moe_chat_open(g, vocab, NULL, NULL, out, err);
    moe_text text;
    MOE_TRY(moe_read_text(o->template_file, &text, err));
    const char *name = moe_input_name(o->template_file);
    moe_status st;
    if (text.length == 0 || strlen(text.bytes) < text.length)
        st = moe_fail(err, MOE_EINPUT, "%s: %s, so it is no chat template", name,
                      text.length ? "holds a NUL byte" : "is empty");
    else
        st = moe_chat_open(g, vocab, text.bytes, name, out, err);
    free(text.bytes);
    return st;
}
