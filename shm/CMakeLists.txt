pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET hwloc>=2.4)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET numa)

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(moe_shm STATIC ${sources})
target_link_libraries(moe_shm PUBLIC Threads::Threads PRIVATE PkgConfig::HWLOC PkgConfig::NUMA PkgConfig::XXHASH)
