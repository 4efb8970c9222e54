/*
 * Tells ThreadSanitizer of an order that it cannot see, because another process or the kernel makes it: what preceded a
 * release of some address precedes what follows a later acquire of it. In other builds these do nothing.
 */
#ifndef MOE_BASE_SANITIZER_H
#define MOE_BASE_SANITIZER_H

#ifdef MOE_SANITIZE_THREADS
#include <sanitizer/tsan_interface.h>
#define moe_note_release(address) __tsan_release(address)
#define moe_note_acquire(address) __tsan_acquire(address)
#else
#define moe_note_release(address) (void)(address)
#define moe_note_acquire(address) (void)(address)
#endif

#endif
