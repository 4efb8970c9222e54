/* Filters, tests, methods and global functions. Each is one row in a table, and all are called alike. */
#ifndef MOE_CHAT_JINJA_BUILTIN_H
#define MOE_CHAT_JINJA_BUILTIN_H

#include "coordinator/chat/jinja/value.h"

enum { JJ_MAX_PARAMETERS = 4 };

typedef struct {
    jj_list positional;
    jj_dict named;
} jj_arguments;

typedef struct {
    jj_value self;                   /* what is filtered or tested, or the method's object */
    jj_value arg[JJ_MAX_PARAMETERS]; /* in the order of the row's parameters; undefined if not given */
    const jj_arguments *all;
    int variant;
} jj_call;

/* A table ends with a row of zeros. */
typedef struct jj_builtin {
    const char *name;
    jj_value (*function)(jj_context *c, const jj_call *call);
    int variant;                               /* tells apart the rows that share a function */
    const char *parameters[JJ_MAX_PARAMETERS]; /* "*" alone takes any arguments, and leaves them in `all` */
} jj_builtin;

extern const jj_builtin jj_globals[], jj_tests[], jj_scalar_filters[], jj_sequence_filters[];
extern const jj_builtin jj_string_methods[], jj_list_methods[], jj_dict_methods[], jj_loop_methods[];

/* NULL if there is none. */
const jj_builtin *jj_find_builtin(const jj_builtin *table, jj_text name);
const jj_builtin *jj_find_method(jj_value self, jj_text name);

const jj_builtin *jj_need_filter(jj_context *c, jj_text name);
const jj_builtin *jj_need_test(jj_context *c, jj_text name);

jj_value jj_call_builtin(jj_context *c, const jj_builtin *row, jj_value self, const jj_arguments *args);

/* An optional argument. */
int64_t jj_int_or(jj_context *c, jj_value v, int64_t fallback);

/* What more than one table uses. */

/* From a mapping or from pairs. */
void jj_dict_update(jj_context *c, jj_dict *dict, jj_value source);
jj_value jj_split_lines(jj_context *c, jj_text t, bool keep_ends);
jj_value jj_join(jj_context *c, jj_list items, jj_text separator);

/* These take the text of any `self`. */
jj_value jj_builtin_case(jj_context *c, const jj_call *call);    /* the variant is a jj_case */
jj_value jj_builtin_is_case(jj_context *c, const jj_call *call); /* JJ_UPPER or JJ_LOWER */
jj_value jj_builtin_strip(jj_context *c, const jj_call *call);   /* (chars); the variant is a jj_sides */
jj_value jj_builtin_pad(jj_context *c, const jj_call *call);     /* (width, fill); the variant is a jj_sides */
jj_value jj_builtin_replace(jj_context *c, const jj_call *call); /* (old, new, count) */

#endif
