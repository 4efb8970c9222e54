/* Cuts a command line into flags with their values, and other words. It judges nothing. */
#ifndef MOE_CLI_OPTIONS_SCANNER_H
#define MOE_CLI_OPTIONS_SCANNER_H

#include "coordinator/cli/options/flags.h"
#include "coordinator/cli/options/foreign.h"

typedef struct {
    char *const *next, *const *end; /* the words to come */
    unsigned commands;              /* whose flags to know, as in moe_flag */
    bool flags_ended;               /* by "--" */
} moe_scanner;

/* A flag with neither row is unknown. */
typedef struct {
    char name[MOE_WORD_BYTES]; /* of a flag; empty for any other word */
    const char *value;         /* the flag's, or that other word; NULL if there is none */
    const moe_flag *flag;
    const moe_foreign_flags *foreign;
    bool needs_value;
} moe_argument;

/* Starts after the program's name. */
moe_scanner moe_scan(int argc, char *const *argv, unsigned commands);

/* False after the last argument. */
bool moe_scan_next(moe_scanner *s, moe_argument *out);

/* Moves past the next word that is neither a flag nor a flag's value, and gives it. NULL if the end, "--" or an unknown
 * flag comes first. */
const char *moe_scan_word(moe_scanner *s);

#endif
