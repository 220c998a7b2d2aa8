# Adds the CPU back end to softly_internal.
include(CheckCXXSymbolExists)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Each kernels.cpp is compiled once for each instruction set, and the other files once.
file(GLOB_RECURSE cpu_sources CONFIGURE_DEPENDS src/cpu/*.cpp)
file(GLOB_RECURSE cpu_kernels CONFIGURE_DEPENDS src/cpu/kernels.cpp)
list(REMOVE_ITEM cpu_sources ${cpu_kernels})
target_sources(softly_internal PRIVATE ${cpu_sources})
target_link_libraries(softly_internal PRIVATE OpenMP::OpenMP_CXX)

# Compiles the kernels for one instruction set, with the compiler flags that follow the vector's size.
function(softly_add_instruction_set name vector_bytes)
  set(target softly_cpu_${name})
  add_library(${target} OBJECT ${cpu_kernels})
  target_include_directories(${target} PRIVATE include src)
  target_compile_definitions(${target} PRIVATE SOFTLY_ISA=${name} SOFTLY_VECTOR_BYTES=${vector_bytes})
  if(NOT name STREQUAL portable)
    target_compile_definitions(${target} PRIVATE SOFTLY_INTRINSICS="cpu/simd/${name}.hpp")
  endif()
  # The compiler must not fuse or reorder arithmetic, or two strategies could round one expression differently.
  # The loops are unrolled by hand, so -O3 would add only size and compile time.
  target_compile_options(${target} PRIVATE ${ARGN} -fno-fast-math -ffp-contract=off $<$<CONFIG:Release>:-O2>)
  # GCC otherwise emits the exponentials of a loop one after another on x86, which costs up to a quarter.
  target_compile_options(${target} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  target_sources(softly_internal PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

softly_add_instruction_set(portable 16)
check_cxx_symbol_exists(__x86_64__ "" SOFTLY_TARGETS_X86_64)
check_cxx_symbol_exists(__aarch64__ "" SOFTLY_TARGETS_AARCH64)
if(SOFTLY_TARGETS_X86_64)
  softly_add_instruction_set(avx2 32 -mavx2 -mfma -mf16c)
  softly_add_instruction_set(avx512 64 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
elseif(SOFTLY_TARGETS_AARCH64)
  softly_add_instruction_set(neon 16)
endif()
