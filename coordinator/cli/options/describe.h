/* Describes the command line on standard output, from the tables: for people, for man and for the shell. */
#ifndef MOE_CLI_OPTIONS_DESCRIBE_H
#define MOE_CLI_OPTIONS_DESCRIBE_H

#include "coordinator/cli/options/options.h"

/* That of the default command lists the others too. */
void moe_print_help(moe_command command);

/* The man page's sections on commands and flags, in roff. */
void moe_print_manual(void);

/* For the last of `argc` >= 2 words, which is being typed. The first line is "words", "files", "folders" or "models",
 * and says which paths the shell should add. Each further line is a candidate. */
void moe_print_completions(int argc, char *const *argv);

#endif
