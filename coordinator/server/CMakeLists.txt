add_library(moe_server INTERFACE)
target_link_libraries(moe_server INTERFACE moe_engine moe_text PkgConfig::EVENT)
