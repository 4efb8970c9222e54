/* Finds what a mistyped word was meant to be, by edit distance. */
#ifndef MOE_CLI_OPTIONS_SPELLING_H
#define MOE_CLI_OPTIONS_SPELLING_H

#include "coordinator/cli/options/foreign.h"

/* Starts with only `typed` set. */
typedef struct {
    const char *typed;
    char best[MOE_WORD_BYTES]; /* empty while no candidate was near enough */
    int cost;
} moe_suggestion;

/* Keeps `candidate` if it is the nearest so far. Case and leading dashes do not count. */
void moe_suggest(moe_suggestion *g, const char *candidate);

#endif
