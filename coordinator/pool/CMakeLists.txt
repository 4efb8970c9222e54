file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(moe_pool STATIC ${sources})
target_link_libraries(moe_pool PUBLIC moe_kernels moe_shm PRIVATE PkgConfig::XXHASH)
