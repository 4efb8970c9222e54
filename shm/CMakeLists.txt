moe_library(shm moe_base)
