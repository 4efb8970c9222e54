/* A worker process: one thread for each of its seats, and a main thread that waits for the coordinator's end. */
#include "worker/worker.h"

#include "worker/pass.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    moe_pass_team team;
    atomic_int threads_loaded;
    moe_exchange *exchange;
    moe_worker_plan *plan;
    moe_topology *topology;
} self;

/* The coordinator reports the message, so that a failure stays one line however many workers meet it. */
static void exit_unless_ok(moe_status st, const moe_error *err)
{
    static pthread_mutex_t first = PTHREAD_MUTEX_INITIALIZER;
    if (st == MOE_OK)
        return;
    pthread_mutex_lock(&first);
    self.plan->error = *err;
    _exit(1);
}

static void await(moe_event *e, uint32_t epoch, bool spin)
{
    if (!moe_event_await(e, epoch, spin, &self.exchange->aborted))
        _exit(0);
}

static void *serve(void *argument)
{
    moe_exchange *x = self.exchange;
    moe_holder *me = argument;
    moe_error err;
    moe_pass pass;
    moe_topology_pin(self.topology, me->cpu);
    exit_unless_ok(moe_pass_open(&self.team, me, &pass, &err), &err);
    exit_unless_ok(moe_shard_load(&self.team.shard, self.team.threads, &err), &err);
    if (atomic_fetch_add(&self.threads_loaded, 1) + 1 == self.team.threads && write(self.plan->link_fd, "", 1) != 1)
        _exit(0);

    for (uint32_t step = 1, batons = 0;; step++) {
        await(&me->baton, ++batons, false);
        exit_unless_ok(moe_pass_gate_up(&pass, &err), &err);
        moe_event_post(&x->barrier);
        if (me->after == MOE_NO_HOLDER) {
            await(&x->barrier, step * (uint32_t)x->n_worker_holders, !x->crowded);
        } else {
            moe_event_post(&x->holders[me->after].baton);
            await(&me->baton, ++batons, false);
        }
        moe_pass_down(&pass);
        moe_event_post(&x->holders[me->before].baton);
    }
    return NULL;
}

static moe_status start(moe_error *err)
{
    MOE_TRY(moe_topology_open(&self.topology, err));
    MOE_TRY(moe_shard_open(self.exchange, self.plan, &self.team.shard, err));
    moe_kernels_init(&self.team.kernels, self.exchange->isa);
    self.team.threads = self.plan->n_holders;
    for (int i = 0; i < self.plan->n_holders; i++) {
        pthread_t thread;
        int cause = pthread_create(&thread, NULL, serve, &self.exchange->holders[self.plan->first_holder + i]);
        if (cause)
            return moe_fail(err, MOE_ESYSTEM, "cannot start a thread: %s; lower -t", strerror(cause));
    }
    return MOE_OK;
}

int moe_is_worker(int argc, char **argv)
{
    return argc == 4 && strcmp(argv[1], MOE_WORKER_FLAG) == 0;
}

void moe_worker_main(char **argv)
{
    int fd = (int)strtol(argv[2], NULL, 10), index = (int)strtol(argv[3], NULL, 10);
    struct stat file;
    moe_mapping mapping;
    moe_error err;
    if (fstat(fd, &file) || (size_t)file.st_size < sizeof(moe_exchange) || moe_map(fd, 0, file.st_size, &mapping, &err))
        return;
    self.exchange = (moe_exchange *)mapping.data;
    if (self.exchange->bytes != (uint64_t)file.st_size || index < 0 || index >= self.exchange->n_workers)
        return;
    self.plan = &self.exchange->workers[index];

    prctl(PR_SET_NAME, "moerun-worker");
    signal(SIGINT, SIG_IGN); /* Ctrl-C reaches the whole group, and is the coordinator's to handle */
    exit_unless_ok(start(&err), &err);

    /* However the coordinator ends, even by SIGKILL, the kernel closes its end of the link. */
    char byte;
    while (read(self.plan->link_fd, &byte, 1) < 0 && errno == EINTR)
        continue;
    _exit(0);
}
