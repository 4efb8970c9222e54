/* Messages for words that the command line cannot take, with what may have been meant. */
#ifndef MOE_CLI_OPTIONS_MISTAKES_H
#define MOE_CLI_OPTIONS_MISTAKES_H

#include "coordinator/cli/options/options.h"

/* True if `word` is a slip away from a command. */
bool moe_resembles_command(const char *word);

void moe_explain_command(const char *word, moe_error *err);

/* For a flag that `command` does not take. */
void moe_explain_flag(const char *name, moe_command command, moe_error *err);

/* True if `model` is no file's path, but reads as OWNER/REPO. */
bool moe_resembles_repository(const char *model);

/* For a word that follows the model. */
void moe_explain_extra_word(const char *word, const moe_options *o, moe_error *err);

#endif
