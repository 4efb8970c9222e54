moe_library(base Threads::Threads PkgConfig::HWLOC PkgConfig::JANSSON PkgConfig::NUMA PkgConfig::UTF8PROC PkgConfig::XXHASH)
if(MOE_SANITIZE)
  target_compile_definitions(moe_base PRIVATE MOE_SANITIZE)
endif()
