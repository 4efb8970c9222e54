pkg_check_modules(CMOCKA QUIET IMPORTED_TARGET cmocka)
if(NOT CMOCKA_FOUND)
  message(STATUS "cmocka not found: skipping the unit tests")
endif()

add_compile_definitions(MOE_SAMPLE_MODEL="${PROJECT_SOURCE_DIR}/models/sample.gguf"
  MOE_MACHINES="${CMAKE_CURRENT_SOURCE_DIR}/machines")

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
if(CMOCKA_FOUND)
  foreach(source ${unit_tests})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE moe_cli moe_worker PkgConfig::CMOCKA)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
endif()

file(GLOB kernel_checks CONFIGURE_DEPENDS kernels/*.c)
add_executable(check_kernels ${kernel_checks})
target_link_libraries(check_kernels PRIVATE moe_kernels Threads::Threads)
add_test(NAME kernels COMMAND check_kernels)

# Small programs that whole-program tests run.
file(GLOB aids CONFIGURE_DEPENDS *.c)
foreach(source ${aids})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE moe_cli moe_worker)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
