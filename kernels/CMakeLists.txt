add_library(moe_kernels STATIC type.c mathf.c)
target_link_libraries(moe_kernels PUBLIC m)
