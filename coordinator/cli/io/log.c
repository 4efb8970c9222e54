#include "coordinator/cli/io/log.h"

#include "base/clock.h"
#include "base/error.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { QUEUE_BYTES = 64 << 10, IN_ORDER_MS = 100, LAST_WORDS_MS = 2000 };

static struct {
    pthread_mutex_t lock;
    pthread_cond_t emptied;
    bool has_writer, is_captured;
    size_t length, n_lost;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER, .emptied = PTHREAD_COND_INITIALIZER};

static char queued[QUEUE_BYTES]; /* others may append while the writer reads the start without the lock */

/* Returns how many bytes are done with. Those that a closed or failing stream refuses are among them. */
static size_t write_some(size_t length)
{
    poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1); /* the stream may be non-blocking */
    ssize_t written = write(STDERR_FILENO, queued, length);
    return written > 0 ? (size_t)written : written < 0 && (errno == EINTR || errno == EAGAIN) ? 0 : length;
}

static void *write_queue(void *unused)
{
    pthread_mutex_lock(&queue.lock);
    while (queue.length) {
        size_t length = queue.length;
        pthread_mutex_unlock(&queue.lock);
        size_t done = write_some(length);
        pthread_mutex_lock(&queue.lock);
        memmove(queued, queued + done, queue.length -= done);
        if (!queue.length && queue.n_lost) {
            queue.length = snprintf(queued, sizeof queued,
                                    "moerun: warning: %zu messages were lost while nobody read them\n", queue.n_lost);
            queue.n_lost = 0;
        }
    }
    queue.has_writer = false;
    pthread_cond_broadcast(&queue.emptied);
    pthread_mutex_unlock(&queue.lock);
    return unused;
}

/* This and the next need the lock. */
static void start_writer(void)
{
    pthread_t thread;
    queue.has_writer = pthread_create(&thread, NULL, write_queue, NULL) == 0;
    if (queue.has_writer)
        pthread_detach(thread);
}

static void await_writer(int timeout_ms)
{
    struct timespec end = moe_deadline(timeout_ms);
    while (queue.has_writer && !pthread_cond_clockwait(&queue.emptied, &queue.lock, CLOCK_MONOTONIC, &end))
        continue;
}

/* Whoever finds no writer at work waits a moment, so that a message normally precedes what its author prints next. */
static ssize_t enqueue(void *unused, const char *text, size_t length)
{
    (void)unused;
    pthread_mutex_lock(&queue.lock);
    if (length > sizeof queued - queue.length) {
        queue.n_lost++;
    } else {
        memcpy(queued + queue.length, text, length);
        queue.length += length;
    }
    if (!queue.has_writer) {
        start_writer();
        await_writer(IN_ORDER_MS);
    }
    pthread_mutex_unlock(&queue.lock);
    return (ssize_t)length;
}

void moe_log_warning(const char *message)
{
    char line[sizeof(moe_error) + 32];
    enqueue(NULL, line, snprintf(line, sizeof line, "moerun: warning: %.*s\n", (int)sizeof(moe_error), message));
}

void moe_log_capture_stderr(void)
{
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){.write = enqueue});
    if (!stream)
        return;
    setvbuf(stream, NULL, _IONBF, 0);
    stderr = stream;
    queue.is_captured = true;
}

void moe_log_flush(void)
{
    pthread_mutex_lock(&queue.lock);
    bool is_left_over = queue.length && !queue.has_writer; /* no thread could be started for it */
    if (is_left_over)
        queue.has_writer = true;
    else if (queue.is_captured)
        await_writer(LAST_WORDS_MS);
    else
        while (queue.has_writer)
            pthread_cond_wait(&queue.emptied, &queue.lock);
    pthread_mutex_unlock(&queue.lock);
    if (is_left_over)
        write_queue(NULL);
}
