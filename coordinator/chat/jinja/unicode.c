/* Python's classes of characters, and its changes of case. */
#include "coordinator/chat/jinja/text.h"

#include <string.h>
#include <utf8proc.h>

enum { CAPITAL_DOTTED_I = 0x130, DOT_ABOVE = 0x307, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2, MAX_EXPANSION = 4 };

static bool is_in(int32_t point, utf8proc_category_t first, utf8proc_category_t last)
{
    return point >= 0 && utf8proc_category(point) >= first && utf8proc_category(point) <= last;
}

bool jj_is_space(int32_t point)
{
    return (point >= '\t' && point <= '\r') || (point >= 0x1c && point <= ' ') || point == 0x85 ||
           (point > 0x85 && is_in(point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP));
}

bool jj_is_alpha(int32_t point)
{
    return is_in(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool jj_is_digit(int32_t point)
{
    return is_in(point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_ND);
}

bool jj_is_alnum(int32_t point)
{
    return jj_is_alpha(point) || is_in(point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool jj_is_upper(int32_t point)
{
    return is_in(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LU);
}

bool jj_is_lower(int32_t point)
{
    return is_in(point, UTF8PROC_CATEGORY_LL, UTF8PROC_CATEGORY_LL);
}

bool jj_is_printable(int32_t point)
{
    return point == ' ' || is_in(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

static bool has_case(int32_t point)
{
    return is_in(point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

static void put_lower(jj_builder *b, jj_text t, size_t index)
{
    int32_t point = jj_at(t, index);
    jj_char mark = t.chars[index] & JJ_FROM_REQUEST;
    bool ends_word = has_case(jj_at(t, index - 1)) && !has_case(jj_at(t, index + 1));
    jj_put(b, (point == CAPITAL_SIGMA && ends_word ? FINAL_SIGMA : utf8proc_tolower(point)) | mark);
    if (point == CAPITAL_DOTTED_I)
        jj_put(b, DOT_ABOVE | mark);
}

/* A small letter that folds to several, such as a sharp s or a ligature, has those for its capital. */
static void put_capital(jj_builder *b, jj_char character, bool as_title)
{
    int32_t point = (int32_t)(character & ~JJ_FROM_REQUEST), parts[MAX_EXPANSION];
    ssize_t count =
        jj_is_lower(point) ? utf8proc_decompose_char(point, parts, MAX_EXPANSION, UTF8PROC_CASEFOLD, NULL) : 1;
    if (count < 2 || count > MAX_EXPANSION) {
        parts[0] = point;
        count = 1;
    }
    for (ssize_t i = 0; i < count; i++) {
        int32_t capital = !as_title ? utf8proc_toupper(parts[i]) : i == 0 ? utf8proc_totitle(parts[i]) : parts[i];
        jj_put(b, capital | (character & JJ_FROM_REQUEST));
    }
}

static bool gets_capital(jj_case to, int32_t previous)
{
    switch (to) {
    case JJ_CAPITALIZE:
        return previous < 0;
    case JJ_TITLE:
        return !has_case(previous);
    case JJ_TITLE_WORDS:
        return previous < 0 || jj_is_space(previous) || (previous > 0 && previous < 128 && strchr("-({[<", previous));
    default:
        return to == JJ_UPPER;
    }
}

jj_text jj_change_case(jj_context *c, jj_text t, jj_case to)
{
    jj_builder b = {.c = c};
    for (size_t i = 0; i < t.length; i++) {
        if (gets_capital(to, jj_at(t, i - 1)))
            put_capital(&b, t.chars[i], to == JJ_CAPITALIZE || to == JJ_TITLE);
        else
            put_lower(&b, t, i);
    }
    return jj_built(&b);
}
