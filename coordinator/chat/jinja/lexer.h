/* Cuts a template into tokens, and applies the rules for white space around tags. */
#ifndef MOE_CHAT_JINJA_LEXER_H
#define MOE_CHAT_JINJA_LEXER_H

#include "coordinator/chat/jinja/value.h"

typedef enum {
    JJ_TOKEN_END,
    JJ_TOKEN_DATA, /* text between tags */
    JJ_TOKEN_NAME,
    JJ_TOKEN_LITERAL,
    JJ_TOKEN_SIGN, /* an operator, a bracket, or a tag's delimiter without its '-' or '+' */
} jj_token_kind;

typedef struct {
    jj_token_kind kind;
    int line;
    jj_text text;
    jj_value value; /* of a literal */
} jj_token;

/* The last token is JJ_TOKEN_END. */
const jj_token *jj_lex(jj_context *c, const char *source, size_t length);

#endif
