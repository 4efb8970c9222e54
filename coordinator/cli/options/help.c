#include "coordinator/cli/options/describe.h"
#include "coordinator/cli/options/flags.h"

#include <stdio.h>
#include <string.h>

enum { FLAG_COLUMN = 28, COMMAND_COLUMN = 14, LINE_WIDTH = 80 };

/* Wraps `text` between `column` and the right edge, on a line that has `width` characters already. */
static void finish_line(int width, int column, const char *text)
{
    for (bool is_first = true; *text; is_first = false) {
        int length = (int)strcspn(text, " ");
        if (is_first ? width + 2 > column : width + 1 + length > LINE_WIDTH) {
            putchar('\n');
            width = 0;
        }
        width += printf("%*s%.*s", width < column ? column - width : 1, "", length, text);
        text += length + (text[length] == ' ');
    }
    putchar('\n');
}

static void print_flag(const moe_flag *flag)
{
    int width = 0;
    for (const char *const *spelling = flag->spellings; *spelling; spelling++)
        width += printf("%s%s", width ? ", " : "  ", *spelling);
    if (flag->value_name)
        width += printf(" %s", flag->value_name);
    finish_line(width, FLAG_COLUMN, flag->help);
}

static void print_commands(void)
{
    puts("\nCommands:");
    for (moe_command command = MOE_CMD_GENERATE + 1; command < MOE_CMD_COUNT; command++)
        finish_line(printf("  %s", moe_commands[command].name), COMMAND_COLUMN, moe_commands[command].summary);
    finish_line(printf("  help"), COMMAND_COLUMN, "Show a command's examples and options, as in: moerun help bench");
}

void moe_print_help(moe_command command)
{
    const moe_command_info *c = &moe_commands[command];
    printf("Usage: moerun %s%s%s [OPTION]...\n", c->name, *c->name ? " " : "", c->arguments);
    if (command == MOE_CMD_GENERATE)
        puts("   or: moerun COMMAND MODEL [OPTION]...");
    printf("%s.\n", c->summary);
    if (command == MOE_CMD_GENERATE)
        print_commands();

    fputs("\nExamples:", stdout);
    for (const moe_example *example = c->examples; example->line; example++)
        printf("\n  # %s\n  %s\n", example->purpose, example->line);

    puts("\nOptions:");
    for (const moe_flag *flag = moe_flags; flag->commands; flag++)
        if (flag->commands & 1U << command)
            print_flag(flag);
    puts("\nllama.cpp's flags that change no result, such as -ngl and -fa, get only a note.\n"
         "'man moerun' lists them, and the environment variables.");
}
