/*
 * Follows a text through a grammar. Each set of places that the text may have reached becomes a state with a table of
 * successors, filled on demand, so trying a whole vocabulary costs about one look-up for each byte.
 */
#ifndef MOE_CHAT_SCHEMA_MATCHER_H
#define MOE_CHAT_SCHEMA_MATCHER_H

#include "coordinator/chat/schema/grammar.h"

typedef struct moe_matcher moe_matcher;

/* Borrows `g`, which is pruned. NULL if memory runs out. */
moe_matcher *moe_matcher_open(const moe_grammar *g, moe_node start);

/* Accepts NULL. */
void moe_matcher_close(moe_matcher *m);

/* Whether `text` may come next. Nothing may once memory has run out or the grammar has proved too ambiguous. */
bool moe_matcher_allows(moe_matcher *m, moe_span text);

/* Moves past a text that is allowed. */
void moe_matcher_accept(moe_matcher *m, moe_span text);

/* Whether the text may end here. */
bool moe_matcher_complete(const moe_matcher *m);

#endif
