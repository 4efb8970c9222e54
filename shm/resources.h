/* What the kernel lets this process use, and what a process has used. */
#ifndef MOE_SHM_RESOURCES_H
#define MOE_SHM_RESOURCES_H

#include <stdint.h>
#include <sys/types.h>

/* `root` is put before /proc and /sys; it is "" outside tests. Both cgroup versions count, and every ancestor. */

/* The CPU quota in cores, rounded up; INT_MAX without one. */
int moe_cpu_quota(const char *root);

/* Bytes that can be committed without an OOM kill, swap included; UINT64_MAX if that is unknown. */
uint64_t moe_available_memory(const char *root);

/* Peak resident bytes, with each shared page divided among the processes that map it. */
uint64_t moe_peak_memory(pid_t pid);

#endif
