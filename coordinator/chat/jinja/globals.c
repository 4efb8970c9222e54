/* The functions that every template sees. */
#include "coordinator/chat/jinja/builtin.h"

#include <time.h>

/* jinja2's sandbox has the same limit. */
enum { MAX_RANGE = 100000 };

enum { TIME_BYTES = 1024 };

static jj_value range(jj_context *c, const jj_call *call)
{
    bool has_start = jj_is_given(call->arg[1]);
    int64_t at = has_start ? jj_need_int(c, call->arg[0]) : 0, stop = jj_need_int(c, call->arg[has_start]);
    int64_t step = jj_int_or(c, call->arg[2], 1);
    if (step == 0)
        jj_fail(c, "the step of a range is zero");
    jj_value numbers = jj_new(c, JJ_LIST);
    for (bool overflow = false; !overflow && (step > 0 ? at < stop : at > stop);) {
        if (numbers.list->count == MAX_RANGE)
            jj_fail(c, "a range has more than %d numbers", MAX_RANGE);
        jj_append(c, numbers.list, jj_int(at));
        overflow = __builtin_add_overflow(at, step, &at);
    }
    return numbers;
}

static jj_value mapping(jj_context *c, const jj_call *call)
{
    jj_value made = jj_new(c, call->variant);
    jj_dict named = call->all->named;
    for (size_t i = 0; i < call->all->positional.count; i++)
        jj_dict_update(c, made.dict, call->all->positional.items[i]);
    jj_dict_update(c, made.dict, (jj_value){JJ_DICT, .dict = &named});
    return made;
}

static jj_value raise_exception(jj_context *c, const jj_call *call)
{
    jj_exit(c, moe_fail(c->err, MOE_EINPUT, "%s", jj_encode(c, jj_str(c, call->arg[0]), NULL)));
}

static jj_value strftime_now(jj_context *c, const jj_call *call)
{
    jj_text format = jj_need_string(c, call->arg[0]);
    char text[TIME_BYTES];
    struct tm now;
    jj_charge(c, TIME_BYTES);
    localtime_r(&(time_t){time(NULL)}, &now);
    size_t length = strftime(text, sizeof text, jj_encode(c, format, NULL), &now);
    return jj_string(jj_decode(c, text, length, jj_mark_of(format)));
}

const jj_builtin jj_globals[] = {
    {"range", range, 0, {"start", "stop", "step"}}, {"dict", mapping, JJ_DICT, {"*"}},
    {"namespace", mapping, JJ_NAMESPACE, {"*"}},    {"raise_exception", raise_exception, 0, {"message"}},
    {"strftime_now", strftime_now, 0, {"format"}},  {0},
};
