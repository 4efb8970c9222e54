#include "coordinator/tokenizer/pairs.h"

#include <sys/param.h>

void moe_pairs_add(moe_byte_pairs *p, const char *token, size_t length)
{
    for (size_t i = 1; i < length; i++) {
        uint32_t *longest = &p->longest[(uint8_t)token[i - 1]][(uint8_t)token[i]];
        *longest = MAX(*longest, (uint32_t)length);
    }
}

/* A token is no longer than any of its pairs allows. Of all ways to cut a text under that rule, making each piece as
 * long as it can be gives the fewest. */
size_t moe_pairs_least_tokens(const moe_byte_pairs *p, const char *text, size_t length)
{
    size_t count = length > 0;
    for (size_t i = 1, start = 0, most = SIZE_MAX; i < length; i++) {
        most = MIN(most, p->longest[(uint8_t)text[i - 1]][(uint8_t)text[i]]);
        if (i - start >= most) {
            count++;
            start = i;
            most = SIZE_MAX;
        }
    }
    return count;
}
