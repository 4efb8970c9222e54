/* Statements, loops and macros. */
#include "coordinator/chat/jinja/evaluate.h"

/* In the arena, since a macro may outlive the statement that defined it. */
static jj_scope *new_scope(jj_context *c, jj_scope *outer)
{
    jj_scope *scope = jj_alloc(c, 1, sizeof *scope);
    scope->outer = outer;
    return scope;
}

static void define(jj_context *c, jj_scope *scope, jj_text name, jj_value v)
{
    jj_dict_set(c, &scope->variables, jj_string(name), v);
}

static void assign(jj_context *c, jj_scope *scope, const jj_node *target, jj_value v)
{
    if (target->kind == JJ_NODE_NAME) {
        define(c, scope, target->name, v);
    } else if (target->kind == JJ_NODE_ATTRIBUTE) {
        jj_value owner = jj_evaluate(c, scope, target->left);
        if (owner.kind != JJ_NAMESPACE)
            jj_fail_type(c, owner, "a namespace to assign to");
        jj_dict_set(c, owner.dict, jj_string(target->name), v);
    } else {
        jj_list parts = jj_iterate(c, v);
        size_t i = 0;
        jj_enter(c);
        for (target = target->items; target && i < parts.count; target = target->next)
            assign(c, scope, target, parts.items[i++]);
        jj_leave(c);
        if (target || i < parts.count)
            jj_fail(c, "too %s values to unpack", target ? "few" : "many");
    }
}

/* Nothing that one iteration sets is seen by the next. */
static void start_iteration(jj_context *c, jj_scope *inner, const jj_node *loop, jj_value item)
{
    jj_charge(c, JJ_STEP);
    inner->variables.keys.count = inner->variables.values.count = 0;
    assign(c, inner, loop->left, item);
}

static jj_list loop_items(jj_context *c, jj_scope *inner, const jj_node *n, jj_value source)
{
    jj_list all = jj_iterate(c, source), kept = {0};
    if (!n->condition)
        return all;
    for (size_t i = 0; i < all.count; i++) {
        start_iteration(c, inner, n, all.items[i]);
        if (jj_truth(jj_evaluate(c, inner, n->condition)))
            jj_append(c, &kept, all.items[i]);
    }
    return kept;
}

static jj_flow run_loop(jj_builder *out, jj_scope *scope, const jj_node *n, jj_value source, int depth)
{
    static const jj_char loop_name[] = {'l', 'o', 'o', 'p'};
    jj_context *c = out->c;
    jj_scope *inner = new_scope(c, scope);
    jj_loop *loop = jj_alloc(c, 1, sizeof *loop);
    *loop = (jj_loop){.items = loop_items(c, inner, n, source), .depth = depth, .node = n, .scope = scope};

    bool finished_once = false; /* As in jinja2, `else` runs unless some iteration reached the end of the body. */
    for (size_t i = 0; i < loop->items.count; i++) {
        loop->index = i;
        start_iteration(c, inner, n, loop->items.items[i]);
        define(c, inner, (jj_text){loop_name, sizeof loop_name / sizeof *loop_name}, (jj_value){JJ_LOOP, .loop = loop});
        jj_flow flow = jj_execute(out, inner, n->body);
        finished_once |= flow == JJ_FLOW_ON;
        if (flow == JJ_FLOW_BREAK)
            break;
    }
    return finished_once ? JJ_FLOW_ON : jj_execute(out, new_scope(c, scope), n->otherwise);
}

jj_value jj_run_inner_loop(jj_context *c, const jj_loop *outer, const jj_arguments *args)
{
    if (!outer->node->is_recursive || args->positional.count != 1)
        jj_fail(c, "loop() takes one argument, in a loop that is marked 'recursive'");
    jj_builder out = {.c = c};
    run_loop(&out, outer->scope, outer->node, args->positional.items[0], outer->depth + 1);
    return jj_string(jj_built(&out));
}

/* Defaults are evaluated in the macro's scope, so they see the parameters before them. */
static void bind_parameters(jj_context *c, jj_scope *scope, const jj_node *macro, const jj_arguments *args)
{
    size_t used = 0;
    for (const jj_node *p = macro->items; p && used < args->positional.count; p = p->next)
        define(c, scope, p->name, args->positional.items[used++]);
    if (used < args->positional.count && !macro->takes_varargs)
        jj_fail(c, "too many arguments for '%s'", jj_excerpt(c, macro->name));

    jj_value varargs = jj_new(c, JJ_TUPLE), kwargs = jj_new(c, JJ_DICT);
    while (used < args->positional.count)
        jj_append(c, varargs.list, args->positional.items[used++]);
    for (size_t i = 0; i < args->named.keys.count; i++) {
        jj_value key = args->named.keys.items[i];
        const jj_node *p = macro->items;
        for (; p && !jj_equal(c, key, jj_string(p->name)); p = p->next)
            ;
        bool is_surplus = !p || jj_dict_find(c, &scope->variables, key);
        if (is_surplus && !macro->takes_kwargs)
            jj_fail(c, "unexpected argument '%s' for '%s'", jj_excerpt(c, jj_str(c, key)), jj_excerpt(c, macro->name));
        jj_dict_set(c, is_surplus ? kwargs.dict : &scope->variables, key, args->named.values.items[i]);
    }
    for (const jj_node *p = macro->items; p; p = p->next)
        if (!jj_dict_find(c, &scope->variables, jj_string(p->name)))
            define(c, scope, p->name, p->right ? jj_evaluate(c, scope, p->right) : jj_undefined(p->name));

    jj_value varargs_name = jj_string(jj_ascii(c, "varargs")), kwargs_name = jj_string(jj_ascii(c, "kwargs"));
    if (macro->takes_varargs && !jj_dict_find(c, &scope->variables, varargs_name))
        jj_dict_set(c, &scope->variables, varargs_name, varargs);
    if (macro->takes_kwargs && !jj_dict_find(c, &scope->variables, kwargs_name))
        jj_dict_set(c, &scope->variables, kwargs_name, kwargs);
}

jj_value jj_run_macro(jj_context *c, jj_value macro, const jj_arguments *args, const jj_value *caller)
{
    jj_scope *scope = new_scope(c, macro.macro.scope);
    bind_parameters(c, scope, macro.macro.node, args);
    if (caller)
        define(c, scope, caller->macro.node->name, *caller);
    jj_builder out = {.c = c};
    jj_execute(&out, scope, macro.macro.node->body);
    return jj_string(jj_built(&out));
}

static jj_flow run_block(jj_builder *out, jj_scope *scope, const jj_node *n)
{
    jj_context *c = out->c;
    jj_builder inner = {.c = c};
    jj_flow flow = jj_execute(&inner, new_scope(c, scope), n->body);
    if (flow != JJ_FLOW_ON)
        return flow;
    jj_value v = jj_evaluate_filters(c, scope, n->right, jj_string(jj_built(&inner)));
    if (n->left)
        assign(c, scope, n->left, v);
    else
        jj_put_text(out, jj_str(c, v));
    return JJ_FLOW_ON;
}

static jj_flow run_with(jj_builder *out, jj_scope *scope, const jj_node *n)
{
    jj_scope *inner = new_scope(out->c, scope);
    for (const jj_node *set = n->items; set; set = set->next)
        assign(out->c, inner, set->left, jj_evaluate(out->c, scope, set->right));
    return jj_execute(out, inner, n->body);
}

static jj_flow run_statement(jj_builder *out, jj_scope *scope, const jj_node *n)
{
    jj_context *c = out->c;
    switch (n->kind) {
    case JJ_NODE_IF:
        return jj_execute(out, scope, jj_truth(jj_evaluate(c, scope, n->condition)) ? n->body : n->otherwise);
    case JJ_NODE_FOR:
        return run_loop(out, scope, n, jj_evaluate(c, scope, n->right), 0);
    case JJ_NODE_BLOCK:
        return run_block(out, scope, n);
    case JJ_NODE_WITH:
        return run_with(out, scope, n);
    case JJ_NODE_BREAK:
        return JJ_FLOW_BREAK;
    case JJ_NODE_CONTINUE:
        return JJ_FLOW_CONTINUE;
    case JJ_NODE_SET:
        assign(c, scope, n->left, jj_evaluate(c, scope, n->right));
        break;
    case JJ_NODE_MACRO:
        define(c, scope, n->name, (jj_value){JJ_MACRO, .macro = {n, scope}});
        break;
    case JJ_NODE_CALL_TAG:
        jj_put_text(out,
                    jj_str(c, jj_evaluate_call(c, scope, n->right, &(jj_value){JJ_MACRO, .macro = {n->left, scope}})));
        break;
    default:
        jj_put_text(out, jj_str(c, jj_evaluate(c, scope, n->right)));
    }
    return JJ_FLOW_ON;
}

jj_flow jj_execute(jj_builder *out, jj_scope *scope, const jj_node *statements)
{
    jj_flow flow = JJ_FLOW_ON;
    for (const jj_node *n = statements; n && flow == JJ_FLOW_ON; n = n->next) {
        jj_enter(out->c);
        flow = run_statement(out, scope, n);
        jj_leave(out->c);
    }
    return flow;
}
