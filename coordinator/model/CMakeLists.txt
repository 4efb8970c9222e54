file(GLOB architectures CONFIGURE_DEPENDS arch/*.c)
add_library(moe_model STATIC config.c model.c rope.c ${architectures})
target_link_libraries(moe_model PUBLIC moe_gguf)
