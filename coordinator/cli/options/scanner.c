#include "coordinator/cli/options/scanner.h"

#include "coordinator/cli/options/device.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

static const char states[] = "on off auto true false enabled disabled 0 1";

moe_scanner moe_scan(int argc, char *const *argv, unsigned commands)
{
    return (moe_scanner){argv + (argc > 0), argv + argc, commands, false};
}

/* As in llama.cpp, --top_k is --top-k. */
static void copy_name(const char *word, char name[MOE_WORD_BYTES])
{
    snprintf(name, MOE_WORD_BYTES, "%.*s", (int)strcspn(word, "="), word);
    for (char *c = name; *c; c++)
        if (*c == '_')
            *c = '-';
}

/* Nothing checks the value of a foreign flag, so one that lacks it must not swallow the next flag. */
static bool takes(const moe_argument *a, const char *word)
{
    if (!a->foreign)
        return a->needs_value;
    if (a->needs_value)
        return word[0] != '-' || isdigit((unsigned char)word[1]);
    return a->foreign->fate == MOE_FOREIGN_IGNORED && moe_has_word(states, word);
}

bool moe_scan_next(moe_scanner *s, moe_argument *a)
{
    if (s->next < s->end && !s->flags_ended && strcmp(*s->next, "--") == 0) {
        s->flags_ended = true;
        s->next++;
    }
    if (s->next == s->end)
        return false;
    const char *word = *s->next++, *equals = strchr(word, '=');
    *a = (moe_argument){.value = word};
    if (s->flags_ended || word[0] != '-' || word[1] == '\0')
        return true;

    copy_name(word, a->name);
    a->flag = moe_find_flag(a->name, s->commands);
    a->foreign = a->flag ? NULL : moe_find_foreign(a->name);
    a->needs_value = a->flag ? a->flag->value_name != NULL : a->foreign && moe_has_word(a->foreign->valued, a->name);
    a->value = equals ? equals + 1 : s->next < s->end && takes(a, *s->next) ? *s->next++ : NULL;
    if (a->flag && a->flag->kind == MOE_FLAG_DEVICE && a->value && moe_is_foreign_device(a->value)) {
        a->flag = NULL;
        a->foreign = moe_find_foreign(a->name);
    }
    return true;
}

const char *moe_scan_word(moe_scanner *s)
{
    for (moe_argument a; moe_scan_next(s, &a) && !s->flags_ended;)
        if (!a.flag && !a.foreign)
            return *a.name ? NULL : a.value;
    return NULL;
}
