add_library(moe_gguf STATIC arena.c gguf.c metadata.c reader.c signature.c tensors.c)
target_link_libraries(moe_gguf PUBLIC moe_kernels moe_shm)
