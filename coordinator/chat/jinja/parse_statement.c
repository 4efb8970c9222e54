/* Statements. Each function starts after its tag's name, and stops before the "%}" of its last tag. */
#include "coordinator/chat/jinja/syntax.h"

static jj_node *parse_statements(jj_parser *p);

/* Stops at the name of the tag that ends the body. */
static jj_node *parse_body(jj_parser *p)
{
    jj_accept(p, ":");
    jj_expect(p, "%}");
    jj_node *body = parse_statements(p);
    jj_accept(p, "{%");
    return body;
}

static jj_node *parse_body_until(jj_parser *p, const char *end, bool in_loop)
{
    bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    jj_node *body = parse_body(p);
    p->in_loop = was_in_loop;
    if (end)
        jj_expect(p, end);
    return body;
}

/* A name, a namespace's attribute, or a tuple of those in brackets. */
static jj_node *parse_target(jj_parser *p)
{
    if (jj_accept(p, "(")) {
        jj_enter(p->c);
        jj_node *tuple = jj_parse_tuple(p, parse_target);
        jj_expect(p, ")");
        jj_leave(p->c);
        return tuple;
    }
    jj_node *name = jj_new_node(p, JJ_NODE_NAME);
    name->name = jj_expect_name(p);
    if (!jj_accept(p, "."))
        return name;
    jj_node *attribute = jj_new_node(p, JJ_NODE_ATTRIBUTE);
    attribute->left = name;
    attribute->name = jj_expect_name(p);
    return attribute;
}

static void parse_if(jj_parser *p, jj_node *n)
{
    for (;; n = n->otherwise = jj_new_node(p, JJ_NODE_IF)) {
        n->condition = jj_parse_tuple(p, jj_parse_disjunction);
        n->body = parse_body(p);
        if (!jj_accept(p, "elif"))
            break;
    }
    if (jj_accept(p, "else"))
        n->otherwise = parse_body(p);
    jj_expect(p, "endif");
}

static void parse_for(jj_parser *p, jj_node *n)
{
    n->left = jj_parse_tuple(p, parse_target);
    jj_expect(p, "in");
    n->right = jj_parse_tuple(p, jj_parse_disjunction);
    n->condition = jj_accept(p, "if") ? jj_parse_expression(p) : NULL;
    n->is_recursive = jj_accept(p, "recursive");
    n->body = parse_body_until(p, NULL, true);
    if (jj_accept(p, "else"))
        n->otherwise = parse_body(p);
    jj_expect(p, "endfor");
}

static void parse_more_filters(jj_parser *p, jj_node *block)
{
    while (jj_accept(p, "|"))
        block->right = jj_parse_filter(p, block->right);
}

static void parse_set(jj_parser *p, jj_node *n)
{
    n->left = jj_parse_tuple(p, parse_target);
    if (jj_accept(p, "=")) {
        n->right = jj_parse_tuple(p, jj_parse_expression);
        return;
    }
    n->kind = JJ_NODE_BLOCK;
    parse_more_filters(p, n);
    n->body = parse_body_until(p, "endset", p->in_loop);
}

static void parse_filter_block(jj_parser *p, jj_node *n)
{
    n->right = jj_parse_filter(p, NULL);
    parse_more_filters(p, n);
    n->body = parse_body_until(p, "endfilter", p->in_loop);
}

/* transformers marks the assistant's text with it for training. It changes no output. */
static void parse_generation(jj_parser *p, jj_node *n)
{
    n->body = parse_body_until(p, "endgeneration", false);
}

static void parse_with(jj_parser *p, jj_node *n)
{
    for (jj_node **tail = &n->items; !jj_sees(p->token, "%}"); tail = &(*tail)->next) {
        if (n->items)
            jj_expect(p, ",");
        *tail = jj_new_node(p, JJ_NODE_SET);
        (*tail)->left = parse_target(p);
        jj_expect(p, "=");
        (*tail)->right = jj_parse_expression(p);
    }
    n->body = parse_body_until(p, "endwith", p->in_loop);
}

static void parse_parameters(jj_parser *p, jj_node *macro)
{
    jj_expect(p, "(");
    for (jj_node **tail = &macro->items; !jj_accept(p, ")"); tail = &(*tail)->next) {
        if (macro->items)
            jj_expect(p, ",");
        *tail = jj_new_node(p, JJ_NODE_ARGUMENT);
        (*tail)->name = jj_expect_name(p);
        (*tail)->right = jj_accept(p, "=") ? jj_parse_expression(p) : NULL;
    }
}

/* A macro takes surplus arguments only if it mentions where they go. */
static void parse_macro_body(jj_parser *p, jj_node *macro, const char *end)
{
    const jj_token *token = p->token;
    macro->body = parse_body_until(p, end, false);
    jj_charge(p->c, p->token - token);
    for (; token < p->token; token++) {
        macro->takes_varargs |= jj_sees(token, "varargs");
        macro->takes_kwargs |= jj_sees(token, "kwargs");
    }
}

static void parse_macro(jj_parser *p, jj_node *n)
{
    n->name = jj_expect_name(p);
    parse_parameters(p, n);
    parse_macro_body(p, n, "endmacro");
}

static void parse_call(jj_parser *p, jj_node *n)
{
    n->left = jj_new_node(p, JJ_NODE_MACRO);
    n->left->name = jj_ascii(p->c, "caller");
    if (jj_sees(p->token, "("))
        parse_parameters(p, n->left);
    n->right = jj_parse_expression(p);
    if (n->right->kind != JJ_NODE_CALL)
        jj_fail(p->c, "'call' needs a call of a macro");
    parse_macro_body(p, n->left, "endcall");
}

static void parse_loop_control(jj_parser *p, jj_node *n)
{
    if (!p->in_loop)
        jj_fail(p->c, "'%s' is outside a loop", n->kind == JJ_NODE_BREAK ? "break" : "continue");
}

static jj_node *parse_tag(jj_parser *p)
{
    static const struct {
        const char *name;
        jj_node_kind kind;
        void (*parse)(jj_parser *, jj_node *);
    } tags[] = {
        {"if", JJ_NODE_IF, parse_if},
        {"for", JJ_NODE_FOR, parse_for},
        {"set", JJ_NODE_SET, parse_set},
        {"macro", JJ_NODE_MACRO, parse_macro},
        {"call", JJ_NODE_CALL_TAG, parse_call},
        {"filter", JJ_NODE_BLOCK, parse_filter_block},
        {"generation", JJ_NODE_BLOCK, parse_generation},
        {"with", JJ_NODE_WITH, parse_with},
        {"break", JJ_NODE_BREAK, parse_loop_control},
        {"continue", JJ_NODE_CONTINUE, parse_loop_control},
    };
    jj_node *n = jj_new_node(p, JJ_NODE_IF);
    jj_text name = jj_expect_name(p);
    for (size_t i = 0; i < sizeof tags / sizeof *tags; i++) {
        if (jj_is(name, tags[i].name)) {
            n->kind = tags[i].kind;
            tags[i].parse(p, n);
            jj_expect(p, "%}");
            return n;
        }
    }
    jj_fail(p->c, "the tag '%s' is not supported", jj_excerpt(p->c, name));
}

static jj_node *parse_statement(jj_parser *p)
{
    if (jj_accept(p, "{%"))
        return parse_tag(p);
    jj_node *n = jj_new_node(p, JJ_NODE_PRINT);
    if (jj_accept(p, "{{")) {
        n->right = jj_parse_tuple(p, jj_parse_expression);
        jj_expect(p, "}}");
    } else {
        n->right = jj_new_node(p, JJ_NODE_LITERAL);
        n->right->value = jj_string(p->token++->text);
    }
    return n;
}

static bool ends_body(const jj_token *token)
{
    if (!jj_sees(token, "{%"))
        return token->kind == JJ_TOKEN_END;
    return jj_has_at(token[1].text, 0, "end") || jj_sees(token + 1, "elif") || jj_sees(token + 1, "else");
}

static jj_node *parse_statements(jj_parser *p)
{
    jj_node *first = NULL;
    jj_enter(p->c);
    for (jj_node **tail = &first; !ends_body(p->token); tail = &(*tail)->next)
        *tail = parse_statement(p);
    jj_leave(p->c);
    return first;
}

const jj_node *jj_parse(jj_context *c, const jj_token *tokens)
{
    jj_parser p = {.c = c, .token = tokens};
    const jj_node *statements = parse_statements(&p);
    if (jj_accept(&p, "{%"))
        jj_fail_syntax(&p, "a tag that starts a statement");
    return statements;
}
