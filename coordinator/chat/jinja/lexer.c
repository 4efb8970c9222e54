#include "coordinator/chat/jinja/lexer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    jj_context *c;
    jj_text source;
    size_t at;
    size_t counted; /* c->line is the line of this position */
    jj_token *tokens;
    size_t count, capacity;
} lexer;

static int32_t peek(const lexer *l, size_t ahead)
{
    return jj_at(l->source, l->at + ahead);
}

static bool is_one_of(int32_t point, const char *set)
{
    return point > 0 && point < 128 && strchr(set, point);
}

static bool take(lexer *l, const char *ascii)
{
    bool found = jj_has_at(l->source, l->at, ascii);
    l->at += found ? strlen(ascii) : 0;
    return found;
}

static void skip_spaces(lexer *l)
{
    while (jj_is_space(peek(l, 0)))
        l->at++;
}

static void count_lines(lexer *l)
{
    for (; l->counted < l->at; l->counted++)
        l->c->line += jj_at(l->source, l->counted) == '\n';
}

static jj_token *emit(lexer *l, jj_token_kind kind, size_t start, size_t end)
{
    l->tokens = jj_grow(l->c, l->tokens, l->count, 1, &l->capacity, sizeof *l->tokens);
    l->tokens[l->count] = (jj_token){.kind = kind, .line = l->c->line, .text = jj_part(l->source, start, end)};
    return &l->tokens[l->count++];
}

/* -1 if it is not a digit of this base. */
static int digit_value(int32_t point, int base)
{
    int value = point >= '0' && point <= '9'       ? point - '0'
                : is_one_of(point, "abcdefABCDEF") ? (point | 32) - 'a' + 10
                                                   : -1;
    return value < base ? value : -1;
}

static jj_char read_code(lexer *l, int base, int min_digits, int max_digits)
{
    jj_char point = 0;
    int n = 0;
    for (; n < max_digits && digit_value(peek(l, 0), base) >= 0; n++, l->at++)
        point = point * base + digit_value(peek(l, 0), base);
    if (n < min_digits || point > 0x10ffff)
        jj_fail(l->c, "a string has a malformed escape");
    return point;
}

static void read_escape(lexer *l, jj_builder *b)
{
    static const char names[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    int32_t letter = peek(l, 0);
    if (is_one_of(letter, names)) {
        l->at++;
        jj_put(b, meanings[strchr(names, letter) - names]);
    } else if (is_one_of(letter, "xuU")) {
        int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
        l->at++;
        jj_put(b, read_code(l, 16, digits, digits));
    } else if (digit_value(letter, 8) >= 0) {
        jj_put(b, read_code(l, 8, 1, 3));
    } else if (!take(l, "\n")) {
        jj_put(b, '\\');
    }
}

static jj_value read_string(lexer *l)
{
    jj_builder b = {.c = l->c};
    int32_t quote = jj_at(l->source, l->at++);
    for (int32_t point; (point = jj_at(l->source, l->at++)) != quote;) {
        if (point < 0)
            jj_fail(l->c, "a string is not closed");
        if (point == '\\')
            read_escape(l, &b);
        else
            jj_put(&b, point);
    }
    return jj_string(jj_built(&b));
}

static void read_digits(lexer *l, jj_builder *b, int base)
{
    for (; digit_value(peek(l, peek(l, 0) == '_'), base) >= 0; l->at++)
        if (peek(l, 0) != '_')
            jj_put(b, peek(l, 0));
}

static jj_value read_number(lexer *l)
{
    jj_builder b = {.c = l->c};
    bool is_index = jj_at(l->source, l->at - 1) == '.'; /* as in rows.0.1 */
    int base = take(l, "0x") ? 16 : take(l, "0o") ? 8 : take(l, "0b") ? 2 : 10;
    read_digits(l, &b, base);
    size_t whole = b.length;
    if (base == 10 && !is_index && peek(l, 0) == '.' && digit_value(peek(l, 1), 10) >= 0) {
        jj_put(&b, l->source.chars[l->at++]);
        read_digits(l, &b, 10);
    }
    size_t lead = 1 + is_one_of(peek(l, 1), "+-");
    if (base == 10 && !is_index && is_one_of(peek(l, 0), "eE") && digit_value(peek(l, lead), 10) >= 0) {
        jj_put_text(&b, jj_part(l->source, l->at, l->at + lead));
        l->at += lead;
        read_digits(l, &b, 10);
    }
    const char *digits = jj_encode(l->c, jj_built(&b), NULL);
    if (b.length > whole)
        return jj_float(strtod(digits, NULL));
    errno = 0;
    int64_t integer = strtoll(digits, NULL, base);
    if (errno || !whole)
        jj_fail(l->c, "an integer is malformed or needs more than 64 bits");
    return jj_int(integer);
}

static void read_token(lexer *l, int *open_brackets)
{
    size_t start = l->at;
    int32_t first = peek(l, 0);
    if (is_one_of(first, "'\"0123456789")) {
        jj_value value = is_one_of(first, "'\"") ? read_string(l) : read_number(l);
        emit(l, JJ_TOKEN_LITERAL, start, l->at)->value = value;
    } else if (jj_is_alpha(first) || first == '_') {
        while (jj_is_alnum(peek(l, 0)) || peek(l, 0) == '_')
            l->at++;
        emit(l, JJ_TOKEN_NAME, start, l->at);
    } else {
        if (!(take(l, "//") || take(l, "**") || take(l, "==") || take(l, "!=") || take(l, "<=") || take(l, ">="))) {
            if (!is_one_of(first, "+-*/%~()[]{}<>=.:|,"))
                jj_fail(l->c, "unexpected '%s'", jj_excerpt(l->c, jj_part(l->source, start, start + 1)));
            l->at++;
        }
        *open_brackets += is_one_of(first, "([{") - (is_one_of(first, ")]}") && *open_brackets);
        emit(l, JJ_TOKEN_SIGN, start, l->at);
    }
}

/* Takes the end of a tag, with the white space that goes with it, and returns where `closer` stood; else 0. */
static size_t take_closer(lexer *l, const char *closer, bool trims_newline)
{
    int32_t control = peek(l, 0) == '-' || (peek(l, 0) == '+' && trims_newline) ? peek(l, 0) : 0;
    size_t start = l->at + (control != 0);
    if (!jj_has_at(l->source, start, closer))
        return 0;
    l->at = start + strlen(closer);
    if (control == '-')
        skip_spaces(l);
    else if (!control && trims_newline)
        take(l, "\n");
    return start;
}

/* Emits the text from `start` to the tag at `tag`, less the white space that the tag claims. */
static void emit_data(lexer *l, size_t start, size_t tag)
{
    int32_t control = jj_at(l->source, tag + 2);
    size_t end = tag;
    if (control == '-') {
        end = start + jj_strip(l->c, jj_part(l->source, start, tag), NULL, JJ_RIGHT).length;
    } else if (tag < l->source.length && control != '+' && jj_at(l->source, tag + 1) != '{') {
        while (end > start && jj_at(l->source, end - 1) != '\n' && jj_is_space(jj_at(l->source, end - 1)))
            end--;
        end = end == 0 || jj_at(l->source, end - 1) == '\n' ? end : tag;
    }
    if (end > start)
        emit(l, JJ_TOKEN_DATA, start, end);
}

static void skip_opener(lexer *l)
{
    l->at += 2 + is_one_of(peek(l, 2), "+-");
}

/* Takes a statement that consists of this one word, or nothing. */
static bool take_bare_tag(lexer *l, const char *word, bool trims_newline)
{
    size_t start = l->at;
    if (jj_has_at(l->source, start, "{%")) {
        skip_opener(l);
        skip_spaces(l);
        bool found = take(l, word);
        skip_spaces(l);
        if (found && take_closer(l, "%}", trims_newline))
            return true;
    }
    l->at = start;
    return false;
}

static void read_raw(lexer *l)
{
    size_t start = l->at, tag = start;
    while (!take_bare_tag(l, "endraw", true))
        if ((tag = ++l->at) >= l->source.length)
            jj_fail(l->c, "'raw' has no 'endraw'");
    emit_data(l, start, tag);
}

static void read_comment(lexer *l)
{
    for (skip_opener(l); !take_closer(l, "#}", true); l->at++)
        if (l->at >= l->source.length)
            jj_fail(l->c, "a comment is not closed");
}

static void read_tag(lexer *l)
{
    bool is_statement = peek(l, 1) == '%';
    emit(l, JJ_TOKEN_SIGN, l->at, l->at + 2);
    skip_opener(l);
    for (int open_brackets = 0;; read_token(l, &open_brackets)) {
        skip_spaces(l);
        count_lines(l);
        if (l->at >= l->source.length)
            return;
        size_t closer = open_brackets ? 0 : take_closer(l, is_statement ? "%}" : "}}", is_statement);
        if (closer) {
            emit(l, JJ_TOKEN_SIGN, closer, closer + 2);
            return;
        }
    }
}

/* Every line break becomes LF, and the last one goes. */
static jj_text normalize_lines(jj_context *c, jj_text t)
{
    jj_builder b = {.c = c};
    for (size_t i = 0; i < t.length; i++)
        if (!jj_has_at(t, i, "\r\n"))
            jj_put(&b, jj_at(t, i) == '\r' ? '\n' : t.chars[i]);
    b.length -= jj_at(jj_built(&b), b.length - 1) == '\n';
    return jj_built(&b);
}

const jj_token *jj_lex(jj_context *c, const char *source, size_t length)
{
    lexer l = {.c = c, .source = normalize_lines(c, jj_decode(c, source, length, 0))};
    while (l.at < l.source.length) {
        size_t start = l.at;
        while (l.at < l.source.length && !(peek(&l, 0) == '{' && is_one_of(peek(&l, 1), "{%#")))
            l.at++;
        emit_data(&l, start, l.at);
        count_lines(&l);
        if (peek(&l, 1) == '#')
            read_comment(&l);
        else if (take_bare_tag(&l, "raw", false))
            read_raw(&l);
        else if (l.at < l.source.length)
            read_tag(&l);
    }
    emit(&l, JJ_TOKEN_END, 0, 0);
    return l.tokens;
}
