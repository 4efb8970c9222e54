/*
 * A word in a name does not settle it: m-MTP-Q8_0.gguf holds only the MTP layers in one repository, and the whole model
 * with them in the next. So a file is a companion if the word stands where only companions have it, or if the file is
 * small beside a model that lacks the word.
 */
#include "coordinator/cli/hub/companions.h"

#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS "-._/ "
#define DIGITS "0123456789"

enum {
    AT_START = 1,   /* of a file's name, it means a companion; llama.cpp's converter puts it there */
    AT_END = 2,     /* of a file's name, it means a companion; GGUF's naming convention puts it there */
    IN_VARIANTS = 4 /* models with and without it are published side by side */
};

static const struct {
    const char *word;
    int use;
} marks[] = {
    {"mtp", AT_START | IN_VARIANTS},
    {"nextn", AT_START | IN_VARIANTS},
    {"draft", AT_START},
    {"drafter", AT_START},
    {"speculator", AT_START},
    {"dflash", AT_START},
    {"dspark", AT_START},
    {"eagle", AT_START},
    {"assistant", IN_VARIANTS}, /* Gemma's drafters */
    {"imatrix", AT_START | IN_VARIANTS},
    {"lora", AT_START | AT_END | IN_VARIANTS},
    {"adapter", AT_START | AT_END | IN_VARIANTS},
    {"projector", AT_START | AT_END},
    {"vision", IN_VARIANTS},
    {"vocoder", AT_START},
    {"vocab", AT_START | AT_END},
    {"tokenizer", AT_START | AT_END},
};

enum { N_MARKS = sizeof marks / sizeof *marks };

/* Where the word that `text` starts with ends, if it is `word` with any version, as in eagle3; otherwise NULL. */
static const char *after_word(const char *text, const char *word)
{
    if (strncasecmp(text, word, strlen(word)) != 0)
        return NULL;
    text += strlen(word);
    text += strspn(text, DIGITS);
    return strchr(SEPARATORS, *text) ? text : NULL;
}

static const char *next_word(const char *text)
{
    text += strcspn(text, SEPARATORS);
    return text + strspn(text, SEPARATORS);
}

static bool has_mark(const char *path, int mark)
{
    while (*path && !after_word(path, marks[mark].word))
        path = next_word(path);
    return *path;
}

/* Of the last format in a name, such as IQ2_M or BF16; 0 if there is none. */
static double named_bits(const char *name)
{
    static const char *const formats[] = {"Q", "IQ", "TQ", "F", "BF", "FP", "MXFP", "NVFP"};
    double bits = 0;
    for (const char *word = name; *word; word = next_word(word))
        for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
            if (after_word(word, formats[i]) && isdigit((unsigned char)word[strlen(formats[i])]))
                bits = (double)strtol(word + strlen(formats[i]), NULL, 10);
    return bits;
}

static bool is_named_as_companion(const char *repo, const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path, *last = name;
    for (const char *word = name; *next_word(word); word = next_word(word))
        last = word; /* before "gguf" */
    for (int m = 0; m < N_MARKS; m++) {
        bool names_model = after_word(strchr(repo, '/') + 1, marks[m].word); /* as in Eagle-7B */
        if ((marks[m].use & AT_START && !names_model && after_word(name, marks[m].word)) ||
            (marks[m].use & AT_END && after_word(last, marks[m].word)))
            return true;
    }
    return strcasestr(path, "mmproj") || strncasecmp(name, "ggml-vocab", strlen("ggml-vocab")) == 0 ||
           (after_word(last, "imatrix") && !named_bits(name));
}

/* Roughly: scales add to the bits that a format is named for, and a name without a format counts as 4 bits. */
static double count_weights(const moe_hub_gguf *file)
{
    double bits = named_bits(file->path);
    return 8 * file->bytes / ((bits ? bits : 4) + 0.75);
}

typedef struct {
    double bytes, weights;
} size;

/* `largest` is, for each mark, the most that a file without it has. */
static bool is_small(const moe_hub_gguf *file, const size largest[N_MARKS])
{
    for (int m = 0; m < N_MARKS; m++)
        if (largest[m].bytes && has_mark(file->path, m) &&
            (marks[m].use & IN_VARIANTS ? count_weights(file) < largest[m].weights / 3
                                        : file->bytes <= largest[m].bytes))
            return true;
    return false;
}

size_t moe_hub_drop_companions(const char *repo, moe_hub_gguf *files, size_t count)
{
    size largest[N_MARKS] = {0};
    for (const moe_hub_gguf *file = files; file < files + count; file++) {
        if (is_named_as_companion(repo, file->path))
            continue;
        double weights = count_weights(file);
        for (int m = 0; m < N_MARKS; m++)
            if (!has_mark(file->path, m))
                largest[m] = (size){fmax(largest[m].bytes, file->bytes), fmax(largest[m].weights, weights)};
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!is_named_as_companion(repo, files[i].path) && !is_small(&files[i], largest))
            files[kept++] = files[i];
    return kept;
}
