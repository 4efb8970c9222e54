file(GLOB sources CONFIGURE_DEPENDS *.c hosts/*.c)
add_library(moe_pool STATIC ${sources})
target_link_libraries(moe_pool PUBLIC moe_kernels moe_shm PRIVATE PkgConfig::XXHASH ${CMAKE_DL_LIBS})

# A module, so that the program itself does not need MPI.
if(MOE_MPI AND NOT CMAKE_CROSSCOMPILING)
  pkg_check_modules(MPI IMPORTED_TARGET ompi-c)
endif()
if(MOE_MPI AND MPI_FOUND)
  add_library(moerun_mpi MODULE hosts/mpi/module.c)
  target_compile_definitions(moerun_mpi PRIVATE MOE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(moerun_mpi PRIVATE PkgConfig::MPI Threads::Threads)
  set_target_properties(moerun_mpi PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
