/* Expressions by recursive descent, from the tightest binding to the loosest. */
#include "coordinator/chat/jinja/syntax.h"

#include <stdio.h>

jj_node *jj_new_node(jj_parser *p, jj_node_kind kind)
{
    jj_node *n = jj_alloc(p->c, 1, sizeof *n);
    n->kind = kind;
    n->line = p->c->line = p->token->line;
    return n;
}

bool jj_sees(const jj_token *token, const char *spelling)
{
    return (token->kind == JJ_TOKEN_NAME || token->kind == JJ_TOKEN_SIGN) && jj_is(token->text, spelling);
}

bool jj_accept(jj_parser *p, const char *spelling)
{
    bool found = jj_sees(p->token, spelling);
    p->token += found;
    return found;
}

void jj_fail_syntax(jj_parser *p, const char *wanted)
{
    p->c->line = p->token->line;
    if (p->token->kind == JJ_TOKEN_END)
        jj_fail(p->c, "expected %s, but the template ends", wanted);
    jj_fail(p->c, "expected %s, but found '%s'", wanted, jj_excerpt(p->c, p->token->text));
}

void jj_expect(jj_parser *p, const char *spelling)
{
    if (jj_accept(p, spelling))
        return;
    char quoted[32];
    snprintf(quoted, sizeof quoted, "'%s'", spelling);
    jj_fail_syntax(p, quoted);
}

jj_text jj_expect_name(jj_parser *p)
{
    if (p->token->kind != JJ_TOKEN_NAME)
        jj_fail_syntax(p, "a name");
    return p->token++->text;
}

static jj_node *around(jj_parser *p, jj_node_kind kind, jj_node *left)
{
    jj_node *n = jj_new_node(p, kind);
    n->left = left;
    return n;
}

static jj_node *literal(jj_parser *p, jj_value value)
{
    jj_node *n = jj_new_node(p, JJ_NODE_LITERAL);
    n->value = value;
    return n;
}

/* Moves to the next item of a list that ends with `closer`, and may have a comma before that. */
static bool has_more(jj_parser *p, bool is_first, const char *closer)
{
    if (!is_first && !jj_accept(p, ",")) {
        jj_expect(p, closer);
        return false;
    }
    return !jj_accept(p, closer);
}

static jj_node *parse_sequence(jj_parser *p, jj_kind kind, const char *closer)
{
    jj_node *n = jj_new_node(p, JJ_NODE_SEQUENCE);
    n->value.kind = kind;
    for (jj_node **tail = &n->items; has_more(p, tail == &n->items, closer);) {
        jj_node *last = *tail = jj_parse_expression(p);
        if (kind == JJ_DICT) {
            jj_expect(p, ":");
            last = last->next = jj_parse_expression(p);
        }
        tail = &last->next;
    }
    return n;
}

static bool is_string_token(const jj_token *token)
{
    return token->kind == JJ_TOKEN_LITERAL && token->value.kind == JJ_STRING;
}

static jj_node *parse_primary(jj_parser *p)
{
    if (is_string_token(p->token)) {
        jj_builder joined = {.c = p->c};
        while (is_string_token(p->token))
            jj_put_text(&joined, p->token++->value.text);
        return literal(p, jj_string(jj_built(&joined)));
    }
    if (p->token->kind == JJ_TOKEN_LITERAL)
        return literal(p, p->token++->value);
    if (jj_accept(p, "true") || jj_accept(p, "True"))
        return literal(p, jj_bool(true));
    if (jj_accept(p, "false") || jj_accept(p, "False"))
        return literal(p, jj_bool(false));
    if (jj_accept(p, "none") || jj_accept(p, "None"))
        return literal(p, jj_none());
    if (jj_accept(p, "["))
        return parse_sequence(p, JJ_LIST, "]");
    if (jj_accept(p, "{"))
        return parse_sequence(p, JJ_DICT, "}");
    if (jj_accept(p, "(")) {
        if (jj_sees(p->token, ")"))
            return parse_sequence(p, JJ_TUPLE, ")");
        jj_node *inner = jj_parse_tuple(p, jj_parse_expression);
        jj_expect(p, ")");
        return inner;
    }
    if (p->token->kind != JJ_TOKEN_NAME)
        jj_fail_syntax(p, "an expression");
    jj_node *n = jj_new_node(p, JJ_NODE_NAME);
    n->name = p->token++->text;
    return n;
}

/* What follows a '('. */
static void parse_arguments(jj_parser *p, jj_node *call)
{
    for (jj_node **tail = &call->items; has_more(p, tail == &call->items, ")"); tail = &(*tail)->next) {
        jj_node *argument = *tail = jj_new_node(p, JJ_NODE_ARGUMENT);
        if (p->token->kind == JJ_TOKEN_NAME && jj_sees(p->token + 1, "=")) {
            argument->name = p->token->text;
            p->token += 2;
        } else {
            argument->value.kind = jj_accept(p, "*") ? JJ_LIST : jj_accept(p, "**") ? JJ_DICT : JJ_UNDEFINED;
        }
        argument->right = jj_parse_expression(p);
    }
}

static jj_node *parse_bound(jj_parser *p)
{
    return jj_sees(p->token, ":") || jj_sees(p->token, "]") ? literal(p, jj_none()) : jj_parse_expression(p);
}

static jj_node *parse_subscript(jj_parser *p, jj_node *container)
{
    jj_node *n = around(p, JJ_NODE_ITEM, container), *first = parse_bound(p);
    if (jj_accept(p, ":")) {
        n->kind = JJ_NODE_SLICE;
        n->items = first;
        first->next = parse_bound(p);
        first->next->next = jj_accept(p, ":") ? parse_bound(p) : literal(p, jj_none());
    } else {
        n->right = first;
    }
    jj_expect(p, "]");
    return n;
}

static jj_node *parse_postfix(jj_parser *p, jj_node *n)
{
    for (;;) {
        if (jj_accept(p, "[")) {
            n = parse_subscript(p, n);
        } else if (jj_accept(p, "(")) {
            n = around(p, JJ_NODE_CALL, n);
            parse_arguments(p, n);
        } else if (!jj_accept(p, ".")) {
            return n;
        } else if (p->token->kind == JJ_TOKEN_LITERAL && p->token->value.kind == JJ_INT) {
            n = around(p, JJ_NODE_ITEM, n);
            n->right = literal(p, p->token++->value);
        } else {
            n = around(p, JJ_NODE_ATTRIBUTE, n);
            n->name = jj_expect_name(p);
        }
    }
}

jj_node *jj_parse_filter(jj_parser *p, jj_node *input)
{
    jj_node *n = around(p, JJ_NODE_FILTER, input);
    n->name = jj_expect_name(p);
    if (jj_accept(p, "("))
        parse_arguments(p, n);
    return n;
}

/* As in "x is divisibleby 3". */
static bool sees_bare_argument(const jj_token *token)
{
    if (token->kind == JJ_TOKEN_NAME)
        return !jj_sees(token, "and") && !jj_sees(token, "or") && !jj_sees(token, "else") && !jj_sees(token, "if");
    return token->kind == JJ_TOKEN_LITERAL || jj_sees(token, "[") || jj_sees(token, "{");
}

static jj_node *parse_test(jj_parser *p, jj_node *input)
{
    bool negated = jj_accept(p, "not");
    jj_node *n = around(p, JJ_NODE_TEST, input);
    n->name = jj_expect_name(p);
    if (jj_accept(p, "(")) {
        parse_arguments(p, n);
    } else if (sees_bare_argument(p->token)) {
        n->items = jj_new_node(p, JJ_NODE_ARGUMENT);
        n->items->right = parse_postfix(p, parse_primary(p));
    }
    return negated ? around(p, JJ_NODE_NOT, n) : n;
}

static jj_node *parse_signed(jj_parser *p)
{
    bool is_minus = jj_accept(p, "-");
    if (!is_minus && !jj_accept(p, "+"))
        return parse_postfix(p, parse_primary(p));
    jj_enter(p->c);
    jj_node *n = around(p, JJ_NODE_SIGN, parse_signed(p));
    n->op = is_minus ? JJ_SUBTRACT : JJ_ADD;
    jj_leave(p->c);
    return n;
}

static jj_node *parse_filtered(jj_parser *p)
{
    for (jj_node *n = parse_signed(p);;) {
        if (jj_accept(p, "|"))
            n = jj_parse_filter(p, n);
        else if (jj_accept(p, "is"))
            n = parse_test(p, n);
        else
            return n;
    }
}

enum { COMPARISON, SUM, CONCATENATION, PRODUCT, POWER, N_LEVELS };

static bool accept_operator(jj_parser *p, int level, jj_operator *op)
{
    static const struct {
        const char *spelling;
        int level;
    } operators[] = {
        [JJ_ADD] = {"+", SUM},
        [JJ_SUBTRACT] = {"-", SUM},
        [JJ_MULTIPLY] = {"*", PRODUCT},
        [JJ_DIVIDE] = {"/", PRODUCT},
        [JJ_FLOOR_DIVIDE] = {"//", PRODUCT},
        [JJ_MODULO] = {"%", PRODUCT},
        [JJ_POWER] = {"**", POWER},
        [JJ_CONCATENATE] = {"~", CONCATENATION},
        [JJ_EQUAL] = {"==", COMPARISON},
        [JJ_NOT_EQUAL] = {"!=", COMPARISON},
        [JJ_LESS] = {"<", COMPARISON},
        [JJ_LESS_EQUAL] = {"<=", COMPARISON},
        [JJ_GREATER] = {">", COMPARISON},
        [JJ_GREATER_EQUAL] = {">=", COMPARISON},
        [JJ_IN] = {"in", COMPARISON},
    };
    for (*op = JJ_ADD; *op < JJ_NOT_IN; ++*op)
        if (operators[*op].level == level && jj_accept(p, operators[*op].spelling))
            return true;
    bool is_not_in = level == COMPARISON && jj_sees(p->token, "not") && jj_sees(p->token + 1, "in");
    p->token += is_not_in ? 2 : 0;
    return is_not_in;
}

static jj_node *parse_arithmetic(jj_parser *p, int level)
{
    if (level == N_LEVELS)
        return parse_filtered(p);
    jj_node *n = parse_arithmetic(p, level + 1);
    for (jj_operator op; accept_operator(p, level, &op);) {
        n = around(p, JJ_NODE_ARITHMETIC, n);
        n->op = op;
        n->right = parse_arithmetic(p, level + 1);
    }
    return n;
}

static jj_node *parse_comparison(jj_parser *p)
{
    jj_node *first = parse_arithmetic(p, SUM), *links = NULL, **tail = &links;
    for (jj_operator op; accept_operator(p, COMPARISON, &op); tail = &(*tail)->next) {
        *tail = jj_new_node(p, JJ_NODE_ARGUMENT);
        (*tail)->op = op;
        (*tail)->right = parse_arithmetic(p, SUM);
    }
    if (!links)
        return first;
    jj_node *n = around(p, JJ_NODE_COMPARISON, first);
    n->items = links;
    return n;
}

static jj_node *parse_negation(jj_parser *p)
{
    jj_enter(p->c);
    jj_node *n = jj_accept(p, "not") ? around(p, JJ_NODE_NOT, parse_negation(p)) : parse_comparison(p);
    jj_leave(p->c);
    return n;
}

static jj_node *parse_conjunction(jj_parser *p)
{
    jj_node *n = parse_negation(p);
    while (jj_accept(p, "and")) {
        n = around(p, JJ_NODE_AND, n);
        n->right = parse_negation(p);
    }
    return n;
}

jj_node *jj_parse_disjunction(jj_parser *p)
{
    jj_node *n = parse_conjunction(p);
    while (jj_accept(p, "or")) {
        n = around(p, JJ_NODE_OR, n);
        n->right = parse_conjunction(p);
    }
    return n;
}

jj_node *jj_parse_expression(jj_parser *p)
{
    jj_enter(p->c);
    jj_node *n = jj_parse_disjunction(p);
    while (jj_accept(p, "if")) {
        n = around(p, JJ_NODE_CHOICE, n);
        n->condition = jj_parse_disjunction(p);
        n->right = jj_accept(p, "else") ? jj_parse_expression(p) : NULL;
    }
    jj_leave(p->c);
    return n;
}

static bool ends_tuple(const jj_token *token)
{
    return jj_sees(token, ")") || jj_sees(token, "%}") || jj_sees(token, "}}") || jj_sees(token, "in");
}

jj_node *jj_parse_tuple(jj_parser *p, jj_node *(*element)(jj_parser *))
{
    jj_node *last = element(p);
    if (!jj_sees(p->token, ","))
        return last;
    jj_node *tuple = jj_new_node(p, JJ_NODE_SEQUENCE);
    tuple->value.kind = JJ_TUPLE;
    for (tuple->items = last; jj_accept(p, ",") && !ends_tuple(p->token); last = last->next)
        last->next = element(p);
    return tuple;
}
