#include "shm/resources.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Number `index` after `label` on the first line that starts with it. Negative if there is none. */
static int64_t read_number(const char *folder, const char *name, const char *label, int index)
{
    char path[PATH_MAX + 64], line[256];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    int64_t number = -1;
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, label, strlen(label)) != 0)
            continue;
        char *at = line + strlen(label), *end = at;
        for (int i = 0; i <= index; i++, at = end) {
            number = strtoll(at, &end, 10);
            number = end == at ? -1 : number;
        }
        break;
    }
    if (file)
        fclose(file);
    return number;
}

static bool lists(const char *names, const char *name)
{
    for (const char *at = names; (at = strstr(at, name)); at++)
        if ((at == names || at[-1] == ',') && strchr(",", at[strlen(name)]))
            return true;
    return false;
}

/* The least that `limit` yields, where not negative, over this process's cgroups and their ancestors. */
static int64_t tightest(const char *root, const char *controller, int64_t (*limit)(const char *folder))
{
    char folder[PATH_MAX], line[PATH_MAX / 2];
    snprintf(folder, sizeof folder, "%s/proc/self/cgroup", root);
    FILE *file = fopen(folder, "re");
    int64_t least = INT64_MAX;
    while (file && fgets(line, sizeof line, file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *names = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path || (*names && !lists(names, controller)))
            continue;
        int top =
            snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, *names ? "/" : "", *names ? controller : "");
        snprintf(folder + top, sizeof folder - top, "%s", path);
        for (char *end = folder + strlen(folder); end && end >= folder + top; end = strrchr(folder, '/')) {
            *end = '\0';
            int64_t value = limit(folder);
            least = value >= 0 && value < least ? value : least;
        }
    }
    if (file)
        fclose(file);
    return least;
}

static int64_t either(int64_t version2, int64_t version1)
{
    return version2 >= 0 ? version2 : version1;
}

static int64_t cpu_limit(const char *folder)
{
    int64_t quota = either(read_number(folder, "cpu.max", "", 0), read_number(folder, "cpu.cfs_quota_us", "", 0));
    int64_t period = either(read_number(folder, "cpu.max", "", 1), read_number(folder, "cpu.cfs_period_us", "", 0));
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : -1;
}

int moe_cpu_quota(const char *root)
{
    int64_t cores = tightest(root, "cpu", cpu_limit);
    return cores < INT_MAX ? (int)cores : INT_MAX;
}

/* Page cache does not count as used, since the kernel drops it first. */
static int64_t memory_limit(const char *folder)
{
    int64_t limit =
        either(read_number(folder, "memory.max", "", 0), read_number(folder, "memory.limit_in_bytes", "", 0));
    int64_t used =
        either(read_number(folder, "memory.stat", "anon ", 0), read_number(folder, "memory.stat", "total_rss ", 0));
    used = either(used, 0);
    return limit < 0 ? -1 : limit > used ? limit - used : 0;
}

uint64_t moe_available_memory(const char *root)
{
    int64_t free_kib = read_number(root, "proc/meminfo", "MemAvailable:", 0);
    int64_t swap_kib = either(read_number(root, "proc/meminfo", "SwapFree:", 0), 0);
    int64_t allowed = tightest(root, "memory", memory_limit);
    if (free_kib >= 0 && free_kib * 1024 < allowed)
        allowed = free_kib * 1024;
    return allowed == INT64_MAX ? UINT64_MAX : (uint64_t)allowed + swap_kib * 1024;
}

uint64_t moe_peak_memory(pid_t pid)
{
    char folder[32];
    snprintf(folder, sizeof folder, "/proc/%d", (int)pid);
    int64_t peak = read_number(folder, "status", "VmHWM:", 0), now = read_number(folder, "status", "VmRSS:", 0);
    int64_t share = either(read_number(folder, "smaps_rollup", "Pss:", 0), now);
    return (uint64_t)either(share + peak - now, 0) * 1024;
}
