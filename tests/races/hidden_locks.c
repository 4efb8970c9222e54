/*
 * Plants races in the whole program: its mutexes still work, but ThreadSanitizer does not learn of the order that they
 * make. The linker's --wrap sends the program's calls here.
 */
#include <pthread.h>

void AnnotateIgnoreSyncBegin(const char *file, int line);
void AnnotateIgnoreSyncEnd(const char *file, int line);

#define HIDE(call)                                   \
    int __real_##call(pthread_mutex_t *mutex);       \
    int __wrap_##call(pthread_mutex_t *mutex)        \
    {                                                \
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__); \
        int result = __real_##call(mutex);           \
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);   \
        return result;                               \
    }

HIDE(pthread_mutex_lock)
HIDE(pthread_mutex_trylock)
HIDE(pthread_mutex_unlock)
