add_library(moe_shm STATIC error.c)
