file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(moe_engine STATIC ${sources})
target_link_libraries(moe_engine PUBLIC moe_model moe_pool PRIVATE PkgConfig::XXHASH)
