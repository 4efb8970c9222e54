/* The tables of commands and flags, which drive both parsing and help. */
#ifndef MOE_CLI_FLAGS_H
#define MOE_CLI_FLAGS_H

#include "coordinator/cli/options.h"

typedef struct {
    const char *name;      /* the word that selects it; empty for the default command */
    const char *title;     /* how messages refer to it */
    const char *arguments; /* for the usage line */
    const char *summary;
} moe_command_info;

/* The type of a flag's field in moe_options: bool, const char * (twice), int, int64_t (twice) and double. */
typedef enum {
    MOE_FLAG_SWITCH,
    MOE_FLAG_TEXT,
    MOE_FLAG_CHOICE,
    MOE_FLAG_INT,
    MOE_FLAG_INT64,
    MOE_FLAG_SIZE,
    MOE_FLAG_REAL
} moe_flag_kind;

enum { MOE_MAX_SPELLINGS = 3 };

typedef struct {
    const char *spellings[MOE_MAX_SPELLINGS];
    const char *value_name; /* NULL for a switch */
    unsigned commands;      /* bit 1 << moe_command for each one that takes it */
    moe_flag_kind kind;
    size_t offset;              /* of its field in moe_options */
    double min, max;            /* of a number */
    const char *const *choices; /* ends with NULL */
    const char *help;
} moe_flag;

extern const moe_command_info moe_commands[MOE_CMD_COUNT];

/* Ends with a row that no command takes. A spelling has one row for each meaning. */
extern const moe_flag moe_flags[];

/* Prints a command's help on standard output. That of the default command lists the others too. */
void moe_print_help(moe_command command);

#endif
