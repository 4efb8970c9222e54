add_library(moe_worker STATIC pass.c shard.c worker.c)
target_link_libraries(moe_worker PRIVATE moe_kernels moe_shm)
