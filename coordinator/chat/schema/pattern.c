/* Regular expressions: literals, classes, groups, alternatives and repeats. Each piece becomes a rule. */
#include "coordinator/chat/schema/compiler.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-no-recursion): each level takes a byte of the pattern, which has at most MAX_PATTERN_BYTES. */
enum { MAX_PATTERN_BYTES = 1024, NOT_ONE = -1 };

typedef struct {
    moe_compiler *compiler;
    moe_dialect dialect;
    const char *pattern, *at;
    int depth;
} reader;

static moe_node refuse(reader *r, const char *what)
{
    moe_compile_error(r->compiler, "'pattern' has %s at byte %td of '%.80s'", what, r->at - r->pattern, r->pattern);
    r->at += strlen(r->at);
    return MOE_NEVER;
}

static bool take(reader *r, char byte)
{
    bool found = *r->at == byte;
    r->at += found;
    return found;
}

/* Adds what follows a backslash to the set. Returns the character, or NOT_ONE for a class. */
static int read_escape(reader *r, moe_characters *set)
{
    static const char letters[] = "nrtf", controls[] = "\n\r\t\f";
    int letter = (unsigned char)*r->at, kind = tolower(letter);
    if (letter && strchr("dws", kind)) {
        for (int i = 0; i < 128; i++) {
            bool is = kind == 'd' ? isdigit(i) : kind == 'w' ? isalnum(i) || i == '_' : isspace(i);
            set->ascii[i] |= is == (letter == kind);
        }
        r->at++;
        return NOT_ONE;
    }
    if (!letter || letter >= 128 || (isalnum(letter) && !strchr(letters, letter))) {
        refuse(r, "an escape that is not supported");
        return NOT_ONE;
    }
    r->at++;
    letter = isalnum(letter) ? controls[strchr(letters, letter) - letters] : letter;
    set->ascii[letter] = true;
    return letter;
}

static int read_member(reader *r, moe_characters *set)
{
    if (take(r, '\\'))
        return read_escape(r, set);
    int byte = (unsigned char)*r->at;
    if (!byte || byte >= 128) {
        refuse(r, "a class that is open or goes beyond ASCII");
        return NOT_ONE;
    }
    r->at++;
    set->ascii[byte] = true;
    return byte;
}

/* Dialects disagree on what \d, \w and \s hold beyond ASCII, so a class that mentions them stays within it. */
static void read_class(reader *r, moe_characters *set)
{
    bool negated = take(r, '^'), is_vague = false;
    while (r->compiler->status == MOE_OK && !take(r, ']')) {
        int low = read_member(r, set), high = low;
        if (low != NOT_ONE && r->at[0] == '-' && r->at[1] != ']' && take(r, '-') && (high = read_member(r, set)) < low)
            refuse(r, "a range that runs backwards");
        for (int i = low; i < high; i++)
            set->ascii[i] = true;
        is_vague = is_vague || low == NOT_ONE;
    }
    for (int i = 0; negated && i < 128; i++)
        set->ascii[i] = !set->ascii[i];
    set->wide = negated && !is_vague;
}

static moe_node read_alternatives(reader *r);

static moe_node read_group(reader *r)
{
    if (take(r, '?') && !take(r, ':'))
        return refuse(r, "a kind of group that is not supported");
    r->depth++;
    moe_node rule = read_alternatives(r);
    r->depth--;
    return take(r, ')') ? rule : refuse(r, "a group that is not closed");
}

static moe_node read_atom(reader *r)
{
    const char *start = r->at;
    if (take(r, '('))
        return read_group(r);
    if (*start & 0x80) {
        while ((*++r->at & 0xc0) == 0x80)
            continue;
        return moe_grammar_bytes(r->compiler->grammar, start, r->at - start, MOE_RETURN);
    }
    if (strchr("^$*+?{", *start))
        return refuse(r, "an anchor or a repeat out of place");
    moe_characters set = {0};
    if (take(r, '[')) {
        read_class(r, &set);
    } else if (take(r, '.')) {
        memset(set.ascii + ' ', true, sizeof set.ascii - ' ');
        set.wide = true;
    } else {
        read_member(r, &set);
    }
    return moe_compile_character(r->compiler, &set, r->dialect, MOE_RETURN);
}

static int64_t read_count(reader *r, int64_t absent)
{
    char *end;
    if (!isdigit((unsigned char)*r->at))
        return absent;
    int64_t count = strtoll(r->at, &end, 10);
    r->at = end;
    return count;
}

static void read_repeat(reader *r, int64_t *least, int64_t *most)
{
    char sign = *r->at;
    *least = *most = 1;
    if (take(r, '*') || take(r, '+') || take(r, '?')) {
        *least = sign == '+';
        *most = sign == '?' ? 1 : MOE_UNBOUNDED;
    } else if (take(r, '{')) {
        *least = read_count(r, MOE_UNBOUNDED);
        *most = take(r, ',') ? read_count(r, MOE_UNBOUNDED) : *least;
        if (*least < 0 || !take(r, '}'))
            *least = *most = refuse(r, "a malformed repeat");
    } else {
        return;
    }
    take(r, '?'); /* a lazy repeat matches the same strings */
}

static moe_node read_sequence(reader *r)
{
    if (!r->depth && r->at[0] == '$' && (!r->at[1] || r->at[1] == '|'))
        r->at++;
    if (!*r->at || *r->at == '|' || *r->at == ')')
        return MOE_RETURN;
    int64_t least, most;
    moe_node atom = read_atom(r);
    read_repeat(r, &least, &most);
    return moe_grammar_repeat(r->compiler->grammar, atom, least, most, read_sequence(r));
}

static moe_node read_alternatives(reader *r)
{
    moe_node first = MOE_NEVER;
    do {
        r->at += !r->depth && *r->at == '^';
        first = moe_grammar_either(r->compiler->grammar, first, read_sequence(r));
    } while (take(r, '|'));
    return first;
}

moe_node moe_compile_pattern(moe_compiler *c, const char *pattern, moe_dialect d, moe_node next)
{
    if (strlen(pattern) > MAX_PATTERN_BYTES)
        return moe_compile_error(c, "'pattern' is longer than %d bytes", MAX_PATTERN_BYTES);
    if (!moe_compile_spend(c, MOE_WORK_LOOKUPS * strlen(pattern)))
        return MOE_NEVER;
    reader r = {c, d, pattern, pattern, 0};
    moe_node rule = read_alternatives(&r);
    return *r.at ? refuse(&r, "a ')' that closes nothing") : moe_grammar_call(c->grammar, rule, next);
}
/* NOLINTEND(misc-no-recursion) */
