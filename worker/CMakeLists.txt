moe_library(worker moe_kernels moe_shm PkgConfig::URING)
