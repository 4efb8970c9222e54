/* Expressions. Operands go into variables first, because C leaves the order of arguments open. */
#include "coordinator/chat/jinja/evaluate.h"

static jj_value look_up(jj_context *c, const jj_scope *scope, jj_text name)
{
    for (; scope; scope = scope->outer) {
        const jj_value *v = jj_dict_find(c, &scope->variables, jj_string(name));
        if (v)
            return *v;
    }
    const jj_builtin *global = jj_find_builtin(jj_globals, name);
    return global ? (jj_value){JJ_BUILTIN, .builtin = {global, NULL}} : jj_undefined(name);
}

static jj_value evaluate_sequence(jj_context *c, jj_scope *scope, const jj_node *n)
{
    jj_value sequence = jj_new(c, n->value.kind);
    for (const jj_node *item = n->items; item; item = item->next) {
        jj_value v = jj_evaluate(c, scope, item);
        if (sequence.kind == JJ_DICT) {
            item = item->next;
            jj_dict_set(c, sequence.dict, v, jj_evaluate(c, scope, item));
        } else {
            jj_append(c, sequence.list, v);
        }
    }
    return sequence;
}

static jj_arguments evaluate_arguments(jj_context *c, jj_scope *scope, const jj_node *call)
{
    jj_arguments args = {0};
    for (const jj_node *a = call->items; a; a = a->next) {
        jj_value v = jj_evaluate(c, scope, a->right);
        if (a->name.length)
            jj_dict_set(c, &args.named, jj_string(a->name), v);
        else if (a->value.kind == JJ_DICT)
            jj_dict_update(c, &args.named, v);
        else if (a->value.kind == JJ_LIST)
            jj_extend(c, &args.positional, jj_iterate(c, v));
        else
            jj_append(c, &args.positional, v);
    }
    c->line = call->line;
    return args;
}

jj_value jj_evaluate_call(jj_context *c, jj_scope *scope, const jj_node *call, const jj_value *caller)
{
    jj_value callee = jj_evaluate(c, scope, call->left);
    jj_arguments args = evaluate_arguments(c, scope, call);
    if (callee.kind == JJ_MACRO)
        return jj_run_macro(c, callee, &args, caller);
    if (callee.kind == JJ_LOOP)
        return jj_run_inner_loop(c, callee.loop, &args);
    if (callee.kind != JJ_BUILTIN)
        jj_fail_type(c, callee, "something to call");
    return jj_call_builtin(c, callee.builtin.row, callee.builtin.self ? *callee.builtin.self : jj_none(), &args);
}

static jj_value apply(jj_context *c, jj_scope *scope, const jj_node *n, jj_value input)
{
    jj_arguments args = evaluate_arguments(c, scope, n);
    const jj_builtin *row = n->kind == JJ_NODE_TEST ? jj_need_test(c, n->name) : jj_need_filter(c, n->name);
    return jj_call_builtin(c, row, input, &args);
}

jj_value jj_evaluate_filters(jj_context *c, jj_scope *scope, const jj_node *filters, jj_value input)
{
    if (!filters)
        return input;
    jj_enter(c);
    jj_value v = apply(c, scope, filters, jj_evaluate_filters(c, scope, filters->left, input));
    jj_leave(c);
    return v;
}

static jj_value evaluate_slice(jj_context *c, jj_scope *scope, const jj_node *n, jj_value container)
{
    jj_value start = jj_evaluate(c, scope, n->items), stop = jj_evaluate(c, scope, n->items->next);
    return jj_slice(c, container, start, stop, jj_evaluate(c, scope, n->items->next->next));
}

static bool evaluate_comparisons(jj_context *c, jj_scope *scope, const jj_node *link, jj_value left)
{
    for (; link; link = link->next) {
        jj_value right = jj_evaluate(c, scope, link->right);
        if (!jj_compare(c, link->op, left, right))
            return false;
        left = right;
    }
    return true;
}

/* The nodes that start by evaluating their left side. */
static jj_value evaluate_operation(jj_context *c, jj_scope *scope, const jj_node *n, jj_value left)
{
    switch (n->kind) {
    case JJ_NODE_ATTRIBUTE:
        return jj_attribute(c, left, n->name);
    case JJ_NODE_ITEM:
        return jj_item(c, left, jj_evaluate(c, scope, n->right));
    case JJ_NODE_SLICE:
        return evaluate_slice(c, scope, n, left);
    case JJ_NODE_NOT:
        return jj_bool(!jj_truth(left));
    case JJ_NODE_SIGN:
        jj_need_number(c, left);
        return jj_calculate(c, JJ_MULTIPLY, left, jj_int(n->op == JJ_SUBTRACT ? -1 : 1));
    case JJ_NODE_ARITHMETIC:
        return jj_calculate(c, n->op, left, jj_evaluate(c, scope, n->right));
    case JJ_NODE_COMPARISON:
        return jj_bool(evaluate_comparisons(c, scope, n->items, left));
    case JJ_NODE_AND:
    case JJ_NODE_OR:
        return jj_truth(left) == (n->kind == JJ_NODE_OR) ? left : jj_evaluate(c, scope, n->right);
    default:
        return apply(c, scope, n, left);
    }
}

static jj_value evaluate(jj_context *c, jj_scope *scope, const jj_node *n)
{
    switch (n->kind) {
    case JJ_NODE_LITERAL:
        return n->value;
    case JJ_NODE_NAME:
        return look_up(c, scope, n->name);
    case JJ_NODE_SEQUENCE:
        return evaluate_sequence(c, scope, n);
    case JJ_NODE_CALL:
        return jj_evaluate_call(c, scope, n, NULL);
    case JJ_NODE_CHOICE:
        if (jj_truth(jj_evaluate(c, scope, n->condition)))
            return jj_evaluate(c, scope, n->left);
        return n->right ? jj_evaluate(c, scope, n->right) : jj_undefined((jj_text){0});
    default:
        return evaluate_operation(c, scope, n, jj_evaluate(c, scope, n->left));
    }
}

jj_value jj_evaluate(jj_context *c, jj_scope *scope, const jj_node *n)
{
    c->line = n->line;
    jj_enter(c);
    jj_value v = evaluate(c, scope, n);
    jj_leave(c);
    return v;
}
