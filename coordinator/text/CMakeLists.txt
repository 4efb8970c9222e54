file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(moe_text STATIC ${sources})
target_link_libraries(moe_text PUBLIC moe_gguf PkgConfig::JANSSON PRIVATE PkgConfig::PCRE2 PkgConfig::UTF8PROC)
