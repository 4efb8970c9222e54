pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

# What the commands share; a library, so that unit tests can link it.
add_library(moe_cli STATIC flags.c help.c input.c options.c output.c token_file.c)
target_link_libraries(moe_cli PUBLIC moe_text PkgConfig::JANSSON PRIVATE PkgConfig::UTF8PROC)

add_executable(moerun main.c bench.c generate.c info.c logits.c perplexity.c profile.c run.c tokenize.c)
target_compile_definitions(moerun PRIVATE MOE_VERSION="${PROJECT_VERSION}")
target_link_libraries(moerun PRIVATE moe_cli moe_engine moe_worker)
