pkg_check_modules(CMOCKA QUIET IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "cmocka not found: skipping the unit tests")
endif()

add_compile_definitions(MOE_SAMPLE_MODEL="${PROJECT_SOURCE_DIR}/models/sample.gguf"
  MOE_MACHINES="${CMAKE_CURRENT_SOURCE_DIR}/machines")

# Builds unit/test_NAME.c against the libraries that follow NAME, and registers it with CTest.
function(moe_unit_test name)
  if(CMOCKA_FOUND)
    add_executable(test_${name} unit/test_${name}.c)
    target_link_libraries(test_${name} PRIVATE ${ARGN} PkgConfig::CMOCKA)
    set_target_properties(test_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME ${name} COMMAND test_${name})
  endif()
endfunction()

moe_unit_test(engine moe_engine moe_worker)
moe_unit_test(options moe_cli)
moe_unit_test(placement moe_pool)
moe_unit_test(sampler moe_text)
moe_unit_test(token_file moe_cli)
moe_unit_test(utf8 moe_text)
moe_unit_test(vocab moe_text)

add_executable(check_kernels kernels/attention.c kernels/main.c kernels/matmul.c kernels/random.c kernels/timing.c
  kernels/vector.c)
target_link_libraries(check_kernels PRIVATE moe_kernels Threads::Threads)
add_test(NAME kernels COMMAND check_kernels)

add_executable(without_mbind without_mbind.c)
set_target_properties(without_mbind PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
