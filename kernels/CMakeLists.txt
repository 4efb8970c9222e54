add_library(moe_kernels STATIC codebooks.c isa.c kernels.c mathf.c pack.c reference.c type.c)
target_link_libraries(moe_kernels PUBLIC m)

file(GLOB formats CONFIGURE_DEPENDS formats/*.c)
file(GLOB codebook_formats CONFIGURE_DEPENDS formats/iq[123]*.c)

# Compiles the templates for one instruction set. No other file gets its flags, so the program starts on any CPU.
function(moe_instruction_set name lanes)
  add_library(moe_kernels_${name} OBJECT attention.c delta.c probe.c vector.c ${formats})
  target_compile_definitions(moe_kernels_${name} PRIVATE MOE_ISA=${name} MOE_LANES=${lanes})
  target_compile_options(moe_kernels_${name} PRIVATE ${ARGN})
  target_sources(moe_kernels PRIVATE $<TARGET_OBJECTS:moe_kernels_${name}>)
endfunction()

moe_instruction_set(scalar 1 -O3)
set_source_files_properties(reference.c pack.c PROPERTIES COMPILE_OPTIONS -O3)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  moe_instruction_set(avx2 8 ${avx2})
  moe_instruction_set(avxvnni 8 ${avx2} -mavxvnni)
  moe_instruction_set(avx512 16 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
  # moe_kernels_init() passes these over on a CPU without VBMI.
  set_source_files_properties(${codebook_formats} PROPERTIES
    COMPILE_OPTIONS $<$<STREQUAL:$<TARGET_PROPERTY:NAME>,moe_kernels_avx512>:-mavx512vbmi>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  moe_instruction_set(neon 4 -march=armv8.2-a+dotprod)
  moe_instruction_set(i8mm 4 -march=armv8.2-a+dotprod+i8mm)
else()
  message(FATAL_ERROR "moerun runs on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
