#include "coordinator/cli/flags.h"

#include <stdio.h>

enum { FLAG_COLUMN = 34, COMMAND_COLUMN = 46 };

static void finish_line(int width, int column, const char *text)
{
    printf("%*s%s\n", width < column ? column - width : 1, "", text);
}

static int print_synopsis(const moe_command_info *c)
{
    return printf("moerun %s%s%s", c->name, *c->name ? " " : "", c->arguments);
}

static void print_flag(const moe_flag *flag)
{
    int width = 0;
    for (int i = 0; i < MOE_MAX_SPELLINGS && flag->spellings[i]; i++)
        width += printf("%s%s", i == 0 ? "  " : ", ", flag->spellings[i]);
    if (flag->value_name)
        width += printf(" %s", flag->value_name);
    finish_line(width, FLAG_COLUMN, flag->help);
}

void moe_print_help(moe_command command)
{
    printf("Usage: ");
    print_synopsis(&moe_commands[command]);
    printf(" [OPTION]...\n%s.\n\nOptions:\n", moe_commands[command].summary);
    for (const moe_flag *flag = moe_flags; flag->commands; flag++)
        if (flag->commands & 1U << command)
            print_flag(flag);
    if (command != MOE_CMD_GENERATE)
        return;

    printf("\nOther commands, each with its own --help:\n");
    for (int i = MOE_CMD_GENERATE + 1; i < MOE_CMD_COUNT; i++) {
        printf("  ");
        finish_line(2 + print_synopsis(&moe_commands[i]), COMMAND_COLUMN, moe_commands[i].summary);
    }
}
