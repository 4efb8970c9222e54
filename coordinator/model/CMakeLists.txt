file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(moe_model STATIC ${sources})
target_link_libraries(moe_model PUBLIC moe_gguf)
