#include "coordinator/cli/run/destination.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

static bool is_same_file(const char *path, const char *other)
{
    struct stat a, b;
    return other && !stat(path, &a) && !stat(other, &b) && S_ISREG(a.st_mode) && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

moe_status moe_check_destination(const moe_options *o, const moe_gguf *model, const char *pack_path, const char *flag,
                                 const char *path, moe_error *err)
{
    const char *inputs[] = {o->file, o->tokens, o->input, o->template_file, o->kl_base, pack_path};
    bool is_input = false;
    for (size_t i = 0; i < sizeof inputs / sizeof *inputs; i++)
        is_input |= is_same_file(path, inputs[i]);
    for (int i = 0; i < model->n_files; i++)
        is_input |= is_same_file(path, model->files[i].path);
    return is_input ? moe_fail(err, MOE_EUSAGE, "%s: %s is an input of this command; name another file", flag, path)
                    : MOE_OK;
}

/* The file of -o may hold a batch's results, so it is looked for before opening; or not exist yet, so also after. */
moe_status moe_open_trace(const moe_options *o, const moe_gguf *model, const char *pack_path, FILE **out,
                          moe_error *err)
{
    if (moe_is_standard_stream(o->trace))
        return moe_fail(err, MOE_EUSAGE, "--trace: standard output is for the result; name a file");
    MOE_TRY(moe_check_destination(o, model, pack_path, "--trace", o->trace, err));
    if (!is_same_file(o->trace, o->output) && !(*out = fopen(o->trace, "we")))
        return moe_fail(err, MOE_ESYSTEM, "%s: cannot write: %s", o->trace, strerror(errno));
    if (is_same_file(o->trace, o->output))
        return moe_fail(err, MOE_EUSAGE, "--trace: %s is also the file of -o; name another", o->trace);
    return MOE_OK;
}
