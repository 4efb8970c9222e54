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
    target_link_libraries(${name} PRIVATE moe_coordinator moe_worker PkgConfig::CMOCKA)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    add_test(NAME ${name} COMMAND ${name})
  endforeach()
  target_link_options(test_refused_memory PRIVATE -Wl,--wrap=moe_quota_take)
endif()

file(GLOB kernel_checks CONFIGURE_DEPENDS kernels/*.c)
add_executable(check_kernels ${kernel_checks})
target_link_libraries(check_kernels PRIVATE moe_kernels Threads::Threads)
add_test(NAME kernels COMMAND check_kernels)

if(MOE_FUZZ)
  file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.c)
  foreach(source ${fuzzers})
    get_filename_component(name ${source} NAME_WE)
    add_executable(fuzz_${name} ${source})
    target_link_libraries(fuzz_${name} PRIVATE moe_coordinator moe_worker)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

# Small programs that whole-program tests run.
file(GLOB aids CONFIGURE_DEPENDS helpers/*.c)
foreach(source ${aids})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE moe_coordinator moe_worker)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

# The linker takes the mock's moe_cuda_driver, and so never the library's.
add_executable(moerun_mock_cuda device/mock_cuda.c ../coordinator/cli/main.c)
target_compile_definitions(moerun_mock_cuda PRIVATE MOE_VERSION="${PROJECT_VERSION}")
target_link_libraries(moerun_mock_cuda PRIVATE moe_coordinator moe_worker)
set_target_properties(moerun_mock_cuda PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

foreach(name faulty_device faulty_disk unchecked_pack)
  add_library(${name} MODULE preload/${name}.c)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  target_compile_options(${name} PRIVATE -fno-sanitize=all)
  target_link_options(${name} PRIVATE -fno-sanitize=all)
endforeach()

if(TARGET moerun_mpi)
  pkg_check_modules(MPI QUIET IMPORTED_TARGET ompi-c)
  add_library(count_messages MODULE preload/count_messages.c)
  target_link_libraries(count_messages PRIVATE PkgConfig::MPI)
  target_compile_options(count_messages PRIVATE -fno-sanitize=all)
  target_link_options(count_messages PRIVATE -fno-sanitize=all)
endif()

# Outside a build with ThreadSanitizer it would not link, and is only there for the linter.
add_executable(moerun_hidden_locks EXCLUDE_FROM_ALL races/hidden_locks.c ../coordinator/cli/main.c)
target_compile_definitions(moerun_hidden_locks PRIVATE MOE_VERSION="${PROJECT_VERSION}")
target_link_libraries(moerun_hidden_locks PRIVATE moe_coordinator moe_worker)
target_link_options(moerun_hidden_locks PRIVATE
  LINKER:--wrap=pthread_mutex_lock,--wrap=pthread_mutex_trylock,--wrap=pthread_mutex_unlock)

# The protocol's own sources again, under ThreadSanitizer, which cannot be combined with the other sanitizers.
include(CheckCSourceRuns)
set(CMAKE_REQUIRED_FLAGS -fsanitize=thread)
if(NOT CMAKE_CROSSCOMPILING AND NOT MOE_SANITIZE)
  check_c_source_runs("int main(void) { return 0; }" MOE_HAVE_TSAN)
endif()
if(MOE_HAVE_TSAN)
  add_executable(check_races races/hand_off.c ../shm/baton.c ../shm/event.c ../shm/claim.c ../base/error.c
    ../base/affinity.c ../coordinator/experts/plan.c ../coordinator/threads/team.c)
  target_compile_options(check_races PRIVATE -fsanitize=thread -g)
  target_link_options(check_races PRIVATE -fsanitize=thread)
  add_test(NAME races COMMAND check_races)
  add_test(NAME races_are_noticed COMMAND check_races --skip-barrier)
  set_tests_properties(races_are_noticed PROPERTIES PASS_REGULAR_EXPRESSION "data race")
else()
  message(STATUS "no ThreadSanitizer in this build: skipping the check for races")
endif()
