/* Where moerun keeps what it stores. */
#ifndef MOE_BASE_FOLDER_H
#define MOE_BASE_FOLDER_H

#include "base/error.h"

#include <limits.h>

/* The path of `name` in the cache folder: `folder`, or the user's if that is NULL. Nothing is made. */
moe_status moe_cache_path(const char *folder, const char *name, char path[PATH_MAX], moe_error *err);

/* Makes the folders that lead to `path`. */
moe_status moe_make_parents(const char *path, moe_error *err);

#endif
