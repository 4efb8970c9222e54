file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(moe_server STATIC ${sources})
target_link_libraries(moe_server PUBLIC moe_engine moe_text PkgConfig::EVENT PRIVATE PkgConfig::CRYPTO PkgConfig::XXHASH)
