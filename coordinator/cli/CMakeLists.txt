# A library, so that unit tests can link it.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(moe_cli STATIC ${sources})
target_compile_definitions(moe_cli PUBLIC MOE_VERSION="${PROJECT_VERSION}")
target_link_libraries(moe_cli PUBLIC moe_server
  PRIVATE PkgConfig::CURL PkgConfig::CRYPTO PkgConfig::EDIT PkgConfig::UTF8PROC)

add_executable(moerun main.c)
target_link_libraries(moerun PRIVATE moe_cli moe_worker)
