#include "coordinator/cli/options.h"

#include "coordinator/cli/flags.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { PERPLEXITY_CONTEXT = 512 };

static bool is_flag(const char *arg)
{
    return arg[0] == '-' && arg[1] != '\0';
}

/* The row for `arg`, which may end in "=VALUE", among those that one of `commands` takes. */
static const moe_flag *find_flag(const char *arg, unsigned commands)
{
    size_t length = strcspn(arg, "=");
    for (const moe_flag *flag = moe_flags; flag->commands; flag++)
        for (int i = 0; (flag->commands & commands) && i < MOE_MAX_SPELLINGS && flag->spellings[i]; i++)
            if (strlen(flag->spellings[i]) == length && strncmp(flag->spellings[i], arg, length) == 0)
                return flag;
    return NULL;
}

/* The index of the first argument that is neither a flag nor a flag's value, or 0 if there is none before "--". */
static int find_first_word(int argc, char *const *argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (!is_flag(argv[i]))
            return i;
        const moe_flag *flag = find_flag(argv[i], ~0U);
        if (!flag)
            break;
        if (flag->value_name && !strchr(argv[i], '='))
            i++;
    }
    return 0;
}

static moe_command find_command(const char *word)
{
    for (moe_command command = MOE_CMD_GENERATE + 1; command < MOE_CMD_COUNT; command++)
        if (strcmp(word, moe_commands[command].name) == 0)
            return command;
    return MOE_CMD_GENERATE;
}

/* A bare word that names no file, with a model besides it, was meant as a command. */
static moe_status check_not_a_command(int argc, char *const *argv, int index, moe_error *err)
{
    const char *word = argv[index];
    if (!*word || strpbrk(word, "./") || access(word, F_OK) == 0)
        return MOE_OK;
    bool has_model = find_first_word(argc - index, argv + index) != 0;
    for (int i = index + 1; i < argc; i++) {
        const moe_flag *flag = find_flag(argv[i], ~0U);
        has_model = has_model || (flag && (flag->offset == offsetof(moe_options, model) ||
                                           flag->offset == offsetof(moe_options, hub_model)));
    }
    if (!has_model)
        return MOE_OK;
    return moe_fail(err, MOE_EUSAGE, "unknown command '%s'; 'moerun --help' lists the commands", word);
}

static moe_status set_number(const moe_flag *flag, const char *name, const char *value, void *field, moe_error *err)
{
    /* strtod alone would also take spaces, hexadecimal, "inf" and "nan". Every range is exact in a double. */
    bool is_real = flag->kind == MOE_FLAG_REAL;
    bool is_plain = value[strspn(value, is_real ? "0123456789+-.eE" : "0123456789+-")] == '\0';
    char *end;
    double number = strtod(value, &end);
    if (!is_plain || end == value || *end || number < flag->min || number > flag->max)
        return moe_fail(err, MOE_EUSAGE, "%s: expected a %s from %.16g to %.16g, got '%s'", name,
                        is_real ? "number" : "whole number", flag->min, flag->max, value);
    if (is_real)
        *(double *)field = number;
    else if (flag->kind == MOE_FLAG_INT64)
        *(int64_t *)field = (int64_t)number;
    else
        *(int *)field = (int)number;
    return MOE_OK;
}

/* Units are powers of 1024, however they are spelled. */
static moe_status set_size(const char *name, const char *value, int64_t *field, moe_error *err)
{
    static const char units[] = "KMGT";
    char *end;
    double bytes = strtod(value, &end);
    bool is_plain = end > value && end == value + strspn(value, "0123456789.");
    const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
    if (unit) {
        bytes *= (double)(1024LL << 10 * (unit - units));
        end += 1 + (tolower((unsigned char)end[1]) == 'i');
    }
    end += toupper((unsigned char)*end) == 'B';
    if (!is_plain || *end || bytes < 1 || bytes > 0x1p60)
        return moe_fail(err, MOE_EUSAGE, "%s: expected a size such as 2500M or 48G, got '%s'", name, value);
    *field = (int64_t)bytes;
    return MOE_OK;
}

static moe_status set_choice(const moe_flag *flag, const char *name, const char *value, const char **field,
                             moe_error *err)
{
    char list[128] = "";
    for (const char *const *choice = flag->choices; *choice; choice++) {
        if (strcasecmp(value, *choice) == 0) {
            *field = *choice;
            return MOE_OK;
        }
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? " or " : "", *choice);
    }
    return moe_fail(err, MOE_EUSAGE, "%s: expected %s, got '%s'", name, list, value);
}

static moe_status set_model(moe_options *o, const char *path, moe_error *err)
{
    if (o->model)
        return moe_fail(err, MOE_EUSAGE, "unexpected argument '%s': the model is already '%s'", path, o->model);
    if (!*path)
        return moe_fail(err, MOE_EUSAGE, "the path of the model is empty");
    o->model = path;
    return MOE_OK;
}

static moe_status set_value(moe_options *o, const moe_flag *flag, const char *name, const char *value, moe_error *err)
{
    void *field = (char *)o + flag->offset;
    if (field == &o->model)
        return set_model(o, value, err);
    if (flag->kind == MOE_FLAG_CHOICE)
        return set_choice(flag, name, value, field, err);
    if (flag->kind == MOE_FLAG_SIZE)
        return set_size(name, value, field, err);
    if (flag->kind != MOE_FLAG_TEXT)
        return set_number(flag, name, value, field, err);
    if (!*value && field != &o->prompt && field != &o->system)
        return moe_fail(err, MOE_EUSAGE, "%s: the value is empty", name);
    *(const char **)field = value;
    return MOE_OK;
}

/* Parses the flag at `*index`, and moves that on to its value if the value is a separate argument. */
static moe_status parse_flag(int argc, char *const *argv, int *index, moe_options *o, moe_error *err)
{
    const char *arg = argv[*index], *equals = strchr(arg, '=');
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(arg, "="), arg);

    const moe_command_info *command = &moe_commands[o->command];
    const char *space = *command->name ? " " : "";
    const moe_flag *flag = find_flag(arg, 1U << o->command);
    if (!flag && find_flag(arg, ~0U))
        return moe_fail(err, MOE_EUSAGE, "%s does not apply to %s; see 'moerun %s%s--help'", name, command->title,
                        command->name, space);
    if (!flag)
        return moe_fail(err, MOE_EUSAGE, "unknown flag %s; see 'moerun %s%s--help'", name, command->name, space);

    if (flag->kind == MOE_FLAG_SWITCH) {
        *(bool *)((char *)o + flag->offset) = true;
        return equals ? moe_fail(err, MOE_EUSAGE, "%s takes no value", name) : MOE_OK;
    }
    if (!equals && *index + 1 == argc)
        return moe_fail(err, MOE_EUSAGE, "%s needs a value: %s %s", name, name, flag->value_name);
    return set_value(o, flag, name, equals ? equals + 1 : argv[++*index], err);
}

/* The first argument that the command needs and lacks, or NULL. */
static const char *find_missing(const moe_options *o)
{
    if (!o->model && !o->hub_model)
        return "a model";
    if (o->command == MOE_CMD_BATCH)
        return !o->input ? "-i" : !o->output ? "-o" : NULL;
    if (o->command == MOE_CMD_LOGITS)
        return !o->tokens ? "--tokens" : !o->output ? "-o" : NULL;
    if ((o->command == MOE_CMD_PERPLEXITY || o->command == MOE_CMD_TEMPLATE) && !o->file)
        return "-f";
    if (o->command == MOE_CMD_TOKENIZE && !o->file && !o->prompt)
        return "-f or -p";
    return NULL;
}

static moe_status check_complete(const moe_options *o, moe_error *err)
{
    const moe_command_info *command = &moe_commands[o->command];
    const char *missing = find_missing(o);
    if (missing)
        return moe_fail(err, MOE_EUSAGE, "%s needs %s; usage: moerun %s%s%s (see --help)", command->title, missing,
                        command->name, *command->name ? " " : "", command->arguments);
    if (o->model && o->hub_model)
        return moe_fail(err, MOE_EUSAGE, "-hf and '%s' both name the model; use one of them", o->model);
    if (o->prompt && o->file)
        return moe_fail(err, MOE_EUSAGE, "-p and -f both give the text; use one of them");
    return MOE_OK;
}

moe_status moe_options_parse(int argc, char *const *argv, moe_options *o, moe_error *err)
{
    int first_word = find_first_word(argc, argv);
    moe_command command = first_word ? find_command(argv[first_word]) : MOE_CMD_GENERATE;
    *o = (moe_options){
        .command = command,
        .context = command == MOE_CMD_PERPLEXITY ? PERPLEXITY_CONTEXT : 0,
        .draft = -1,
        .host = "127.0.0.1",
        .port = 8080,
        .max_queue = -1,
        .n_predict = -1,
        .sampling = moe_sampling_defaults,
        .bench_prefill = 512,
        .bench_decode = 128,
        .bench_repeats = 5,
    };
    if (first_word && command == MOE_CMD_GENERATE)
        MOE_TRY(check_not_a_command(argc, argv, first_word, err));

    bool flags_ended = false;
    for (int i = 1; i < argc; i++) {
        if (i == first_word && command != MOE_CMD_GENERATE)
            continue;
        if (flags_ended || !is_flag(argv[i]))
            MOE_TRY(set_model(o, argv[i], err));
        else if (strcmp(argv[i], "--") == 0)
            flags_ended = true;
        else
            MOE_TRY(parse_flag(argc, argv, &i, o, err));
        if (o->help || o->version)
            return MOE_OK;
    }
    return check_complete(o, err);
}
