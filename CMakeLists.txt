cmake_minimum_required(VERSION 3.18)
project(moerun VERSION 0.1.0 LANGUAGES C)

option(MOE_WERROR "Treat warnings as errors" OFF)
option(MOE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# Without -ffp-contract=off the compiler fuses multiplies and adds where it likes, and the bits differ between CPUs.
add_compile_options(-Wall -Wextra -Wshadow -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE)
include_directories(${PROJECT_SOURCE_DIR})
if(MOE_WERROR)
  add_compile_options(-Werror)
endif()
if(MOE_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(kernels)
add_subdirectory(shm)
add_subdirectory(worker)
add_subdirectory(coordinator)

enable_testing()
add_subdirectory(tests)
