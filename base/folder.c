#include "base/folder.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

moe_status moe_cache_path(const char *folder, const char *name, char path[PATH_MAX], moe_error *err)
{
    const char *xdg = getenv("XDG_CACHE_HOME");
    const char *base = folder ? folder : xdg && *xdg == '/' ? xdg : getenv("HOME");
    if (!base || !*base)
        return moe_fail(err, MOE_EUSAGE, "there is no cache folder; name one with --cache-dir");
    const char *below = folder ? "" : base == xdg ? "/moerun" : "/.cache/moerun";
    if (snprintf(path, PATH_MAX, "%s%s/%s", base, below, name) >= PATH_MAX)
        return moe_fail(err, MOE_EUSAGE, "the cache folder's name is too long; name another with --cache-dir");
    return MOE_OK;
}

moe_status moe_make_parents(const char *path, moe_error *err)
{
    char folder[PATH_MAX];
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            return moe_fail(err, MOE_ESYSTEM, "%s: cannot create: %s; choose another place with --cache-dir", folder,
                            strerror(errno));
    }
    return MOE_OK;
}
