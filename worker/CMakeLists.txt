file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(moe_worker STATIC ${sources})
target_link_libraries(moe_worker PRIVATE moe_kernels moe_shm PkgConfig::URING)
