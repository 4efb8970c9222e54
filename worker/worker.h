#ifndef MOE_WORKER_WORKER_H
#define MOE_WORKER_WORKER_H

/* Whether the coordinator started this process as a worker. */
int moe_is_worker(int argc, char **argv);

/* Loads a shard and serves the coordinator until that ends. Returns only if the arguments are not the coordinator's. */
void moe_worker_main(char **argv);

#endif
