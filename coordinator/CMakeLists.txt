add_subdirectory(gguf)
add_subdirectory(text)
add_subdirectory(cli)
