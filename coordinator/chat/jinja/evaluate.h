/* Walks the tree: expressions give values, and statements give text. */
#ifndef MOE_CHAT_JINJA_EVALUATE_H
#define MOE_CHAT_JINJA_EVALUATE_H

#include "coordinator/chat/jinja/builtin.h"
#include "coordinator/chat/jinja/syntax.h"

/* The template, each iteration of a loop, each call of a macro and each block has one. An `if` has none. */
typedef struct jj_scope {
    struct jj_scope *outer;
    jj_dict variables;
} jj_scope;

typedef enum { JJ_FLOW_ON, JJ_FLOW_BREAK, JJ_FLOW_CONTINUE } jj_flow;

jj_value jj_evaluate(jj_context *c, jj_scope *scope, const jj_node *n);

/* `caller` is the body of a call tag, or NULL. */
jj_value jj_evaluate_call(jj_context *c, jj_scope *scope, const jj_node *call, const jj_value *caller);

/* Passes `input` through a block's chain of filters, which may be NULL. */
jj_value jj_evaluate_filters(jj_context *c, jj_scope *scope, const jj_node *filters, jj_value input);

jj_flow jj_execute(jj_builder *out, jj_scope *scope, const jj_node *statements);

/* The text of a macro, or of a recursive loop over other items. */
jj_value jj_run_macro(jj_context *c, jj_value macro, const jj_arguments *args, const jj_value *caller);
jj_value jj_run_inner_loop(jj_context *c, const jj_loop *outer, const jj_arguments *args);

#endif
