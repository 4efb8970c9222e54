add_library(moe_pool STATIC plan.c pool.c process.c)
target_link_libraries(moe_pool PUBLIC moe_kernels moe_shm)
