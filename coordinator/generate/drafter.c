#include "coordinator/generate/drafter.h"

enum { SHORTEST_MATCH = 3, LONGEST_MATCH = 32 };

/* The weight of the latest prediction in `trust`, and the chance of being right at which a row pays for itself. */
static const float LEARNING_RATE = 0.2F, BREAK_EVEN = 0.65F;

/* Where the text went on after the longest earlier copy of its end; of equals, the latest. */
static size_t find_source(const moe_tokens *text)
{
    const int32_t *ids = text->ids;
    size_t source = 0, best = SHORTEST_MATCH - 1;
    for (size_t end = text->count - 1; end > best && best < LONGEST_MATCH; end--) {
        size_t n = 0;
        while (n < end && n < LONGEST_MATCH && ids[end - 1 - n] == ids[text->count - 1 - n])
            n++;
        if (n > best) {
            best = n;
            source = end;
        }
    }
    return source;
}

void moe_drafter_observe(moe_drafter *d, const moe_tokens *text)
{
    int right = d->source && text->ids[d->source] == text->ids[text->count - 1];
    if (d->source)
        d->trust += LEARNING_RATE * ((float)right - d->trust);
    d->source = right ? d->source + 1 : find_source(text);
}

int moe_drafter_draft(const moe_drafter *d, const moe_tokens *text, int most, int32_t *out)
{
    int n = 0;
    for (float chance = d->trust; d->source && n < most && chance >= BREAK_EVEN; n++) {
        size_t from = d->source + n;
        out[n] = from < text->count ? text->ids[from] : out[from - text->count];
        chance *= d->trust;
    }
    return n;
}
