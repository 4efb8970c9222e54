/* The tree of a template, and the parser that builds it. */
#ifndef MOE_CHAT_JINJA_SYNTAX_H
#define MOE_CHAT_JINJA_SYNTAX_H

#include "coordinator/chat/jinja/lexer.h"

/* Each with the fields that it uses. Those in brackets may be NULL. */
typedef enum {
    JJ_NODE_LITERAL,    /* value */
    JJ_NODE_NAME,       /* name */
    JJ_NODE_SEQUENCE,   /* items, and value.kind: a list, a tuple, or a dict of alternating keys and values */
    JJ_NODE_ATTRIBUTE,  /* left.name */
    JJ_NODE_ITEM,       /* left[right] */
    JJ_NODE_SLICE,      /* left[the three items] */
    JJ_NODE_CALL,       /* left(items) */
    JJ_NODE_FILTER,     /* [left] | name(items); without left it filters the text of a block */
    JJ_NODE_TEST,       /* left is name(items) */
    JJ_NODE_NOT,        /* not left */
    JJ_NODE_SIGN,       /* op left */
    JJ_NODE_ARITHMETIC, /* left op right */
    JJ_NODE_COMPARISON, /* left, then items that each have op and right */
    JJ_NODE_AND,        /* left and right */
    JJ_NODE_OR,         /* left or right */
    JJ_NODE_CHOICE,     /* left if condition else [right] */
    JJ_NODE_ARGUMENT,   /* name=[right] or, without a name, right; value.kind is a list for * and a dict for ** */

    JJ_NODE_PRINT,    /* right */
    JJ_NODE_IF,       /* condition, body, [otherwise] */
    JJ_NODE_FOR,      /* for left in right if [condition], body, [otherwise], is_recursive */
    JJ_NODE_SET,      /* left = right */
    JJ_NODE_BLOCK,    /* body, through the filters [right], assigned to [left] or else printed */
    JJ_NODE_WITH,     /* items, which are sets; body */
    JJ_NODE_MACRO,    /* name(items), body, takes_varargs, takes_kwargs */
    JJ_NODE_CALL_TAG, /* the call right, with the macro left as its caller */
    JJ_NODE_BREAK,
    JJ_NODE_CONTINUE,
} jj_node_kind;

typedef struct jj_node jj_node;

struct jj_node {
    jj_node_kind kind;
    int line;
    jj_operator op;
    bool is_recursive, takes_varargs, takes_kwargs;
    jj_text name;
    jj_value value;
    jj_node *left, *right, *condition;
    jj_node *items, *body, *otherwise; /* lists, linked by `next` */
    jj_node *next;
};

/* The statements of a template; NULL if it has none. */
const jj_node *jj_parse(jj_context *c, const jj_token *tokens);

/* The rest is what the two halves of the parser share. */

typedef struct {
    jj_context *c;
    const jj_token *token; /* the next one */
    bool in_loop;
} jj_parser;

jj_node *jj_new_node(jj_parser *p, jj_node_kind kind);

/* `spelling` is a name or a sign. */
bool jj_sees(const jj_token *token, const char *spelling);
bool jj_accept(jj_parser *p, const char *spelling);
void jj_expect(jj_parser *p, const char *spelling);
jj_text jj_expect_name(jj_parser *p);
noreturn void jj_fail_syntax(jj_parser *p, const char *wanted);

jj_node *jj_parse_expression(jj_parser *p);

/* An expression that stops before "if". */
jj_node *jj_parse_disjunction(jj_parser *p);

/* One element, or a tuple of several between commas. */
jj_node *jj_parse_tuple(jj_parser *p, jj_node *(*element)(jj_parser *));

/* What follows a '|'. */
jj_node *jj_parse_filter(jj_parser *p, jj_node *input);

#endif
