#include "coordinator/cli/options/spelling.h"

#include "base/numbers.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { LETTERS_PER_SLIP = 4, SHORTEST_STEM = 3 };

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* How many letters must be added, dropped, replaced or swapped with a neighbour. */
static int count_slips(const char *a, int a_length, const char *b, int b_length)
{
    int slips[MOE_WORD_BYTES][MOE_WORD_BYTES] = {{0}}; /* between the first i letters of a and the first j of b */
    for (int i = 0; i <= a_length; i++)
        for (int j = 0; j <= b_length; j++) {
            int least = i + j;
            if (i && j)
                least = (int)moe_min(slips[i - 1][j - 1] + !same(a[i - 1], b[j - 1]),
                                     1 + moe_min(slips[i - 1][j], slips[i][j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                least = (int)moe_min(least, slips[i - 2][j - 2] + 1);
            slips[i][j] = least;
        }
    return slips[a_length][b_length];
}

void moe_suggest(moe_suggestion *g, const char *candidate)
{
    const char *a = g->typed + strspn(g->typed, "-"), *b = candidate + strspn(candidate, "-");
    int a_length = (int)strnlen(a, MOE_WORD_BYTES - 1), b_length = (int)strnlen(b, MOE_WORD_BYTES - 1);
    int slips = count_slips(a, a_length, b, b_length), shorter = (int)moe_min(a_length, b_length);
    bool is_stem = shorter >= SHORTEST_STEM && strncasecmp(a, b, shorter) == 0;
    if (slips > (a_length + 1) / LETTERS_PER_SLIP && !is_stem)
        return;
    if (!*g->best || slips < g->cost) {
        snprintf(g->best, sizeof g->best, "%s", candidate);
        g->cost = slips;
    }
}
