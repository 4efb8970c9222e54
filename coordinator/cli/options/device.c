#include "coordinator/cli/options/device.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *const moe_device_kinds[] = {[MOE_DEVICE_CPU] = "cpu",
                                        [MOE_DEVICE_AUTO] = "auto",
                                        [MOE_DEVICE_CUDA] = "cuda",
                                        [MOE_DEVICE_OPENCL] = "opencl",
                                        NULL};

static bool is_word(const char *text, size_t length, const char *word)
{
    return length == strlen(word) && strncasecmp(text, word, length) == 0;
}

static bool parse_index(const char *text, size_t length, int *out)
{
    enum { MOST_DIGITS = 4 };
    *out = (int)strtol(text, NULL, 10);
    return length > 0 && length <= MOST_DIGITS && strspn(text, "0123456789") == length;
}

bool moe_parse_device(const char *text, moe_device_choice *out)
{
    size_t length = strcspn(text, ":");
    for (moe_device_kind kind = 0; moe_device_kinds[kind]; kind++) {
        if (!is_word(text, length, moe_device_kinds[kind]))
            continue;
        *out = (moe_device_choice){kind, MOE_BEST_DEVICE};
        const char *index = text + length + 1;
        return !text[length] || (kind >= MOE_DEVICE_CUDA && parse_index(index, strlen(index), &out->index));
    }
    return false;
}

/* llama-bench puts a slash between the devices of one test. */
static size_t first_length(const char *list)
{
    return strcspn(list, ",/");
}

bool moe_is_foreign_device(const char *text)
{
    static const char *const unnumbered[] = {"none", "Metal", "BLAS", "GPUOpenCL", "WebGPU", "zDNN", "ZenDNN"};
    size_t length = first_length(text);
    if (!isalpha((unsigned char)*text) || text[strcspn(text, ":[")] == ':')
        return false;
    for (size_t i = 0; i < sizeof unnumbered / sizeof *unnumbered; i++)
        if (is_word(text, length, unnumbered[i]))
            return true;
    return text[length] || isdigit((unsigned char)text[length - 1]) || text[length - 1] == ']';
}

bool moe_map_foreign_device(const char *list, moe_device_choice *out)
{
    size_t length = first_length(list), prefix = strlen("CUDA");
    int index;
    if (is_word(list, length, "none") || is_word(list, length, "CPU"))
        *out = (moe_device_choice){MOE_DEVICE_CPU, MOE_BEST_DEVICE};
    else if (strncasecmp(list, "CUDA", prefix) == 0 && parse_index(list + prefix, length - prefix, &index))
        *out = (moe_device_choice){MOE_DEVICE_AUTO, index};
    else
        return false;
    return true;
}
