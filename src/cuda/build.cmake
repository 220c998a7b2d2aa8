# Adds the CUDA back end to softly_internal, or a stand-in that says why it is missing.

# The planner needs no CUDA, so its tests run in every build.
target_sources(softly_internal PRIVATE
  src/cuda/devices.cpp
  src/cuda/explain.cpp
  src/cuda/losses/plan.cpp
  src/cuda/plan.cpp
  src/cuda/plan_long_rows.cpp
  src/cuda/plan_short_rows.cpp
  src/cuda/plan_staged_columns.cpp
  src/cuda/plan_tiled_columns.cpp
  src/cuda/sampling/plan.cpp
  src/cuda/segments/plan.cpp)

set(least_cuda 12.8)
set(SOFTLY_HAS_CUDA ${SOFTLY_CUDA})
if(SOFTLY_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  set(SOFTLY_HAS_CUDA OFF)
  if(CMAKE_CUDA_COMPILER)
    execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE about)
    if(about MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_GREATER_EQUAL least_cuda)
      set(SOFTLY_HAS_CUDA ON)
    endif()
  endif()
endif()
if(NOT SOFTLY_HAS_CUDA)
  message(STATUS "softly: building without CUDA, which needs nvcc ${least_cuda} or later")
  target_sources(softly_internal PRIVATE src/cuda/absent.cpp)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND nvidia-smi --list-gpus RESULT_VARIABLE no_gpu OUTPUT_QUIET ERROR_QUIET)
  if(no_gpu EQUAL 0)
    set(CMAKE_CUDA_ARCHITECTURES native CACHE STRING "CUDA architectures")
  else()
    set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "CUDA architectures")
  endif()
endif()
enable_language(CUDA)
find_package(CUDAToolkit ${least_cuda} REQUIRED)
message(STATUS "softly: building with CUDA ${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")

# The images that the kernels will have, as Image's initialisers. Only nvcc knows what "native" and the user's flags come to.
function(softly_list_cuda_images result)
  set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
  set(folder ${PROJECT_BINARY_DIR}/cuda_images)
  file(WRITE ${folder}/empty.cu "")
  try_compile(compiled ${folder} ${folder}/empty.cu COMPILE_DEFINITIONS --verbose OUTPUT_VARIABLE steps)
  string(REGEX MATCHALL "kind=(elf|ptx),sm=[0-9]+[af]?" images "${steps}")
  if(NOT compiled OR NOT images)
    message(FATAL_ERROR "softly: nvcc names no images for the architectures ${CMAKE_CUDA_ARCHITECTURES}:\n${steps}")
  endif()
  list(TRANSFORM images REPLACE "kind=(...),sm=([0-9]+)(.*)" "{\\1,\\2,\"\\3\"}")
  list(JOIN images "," images)
  set(${result} ${images} PARENT_SCOPE)
endfunction()
softly_list_cuda_images(images)
set_source_files_properties(src/cuda/backend.cpp PROPERTIES COMPILE_DEFINITIONS "SOFTLY_CUDA_IMAGES=${images}")

target_sources(softly_internal PRIVATE
  src/cuda/backend.cpp
  src/cuda/context.cpp
  src/cuda/driver.cpp
  src/cuda/kept_blocks.cpp
  src/cuda/launch.cpp
  src/cuda/losses/backend.cpp
  src/cuda/losses/batch.cu
  src/cuda/losses/direct.cu
  src/cuda/losses/rescale.cu
  src/cuda/losses/shards.cu
  src/cuda/losses/staged.cu
  src/cuda/memory.cpp
  src/cuda/runtime.cpp
  src/cuda/sampling/backend.cpp
  src/cuda/sampling/kernel.cu
  src/cuda/scratch.cpp
  src/cuda/segments/backend.cpp
  src/cuda/segments/grouping.cu
  src/cuda/segments/kernels.cu
  src/cuda/strategies/spread_columns.cu
  src/cuda/strategies/staged_columns.cu
  src/cuda/strategies/tiled_columns.cu
  src/cuda/strategies/held_rows.cu
  src/cuda/strategies/merge.cu
  src/cuda/strategies/register_rows.cu
  src/cuda/strategies/staged_rows.cu
  src/cuda/strategies/sum.cu
  src/cuda/strategies/tiled_rows.cu)
# The runtime is linked by name, so that it reaches targets that know nothing of CUDA.
set_target_properties(softly_internal PROPERTIES
  CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 17 CUDA_EXTENSIONS OFF CUDA_RUNTIME_LIBRARY None)
target_link_libraries(softly_internal PRIVATE CUDA::cudart_static)
# Kernels that must agree to the bit may not each fuse their multiplies and adds in their own way.
target_compile_options(softly_internal PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;--compress-mode=size;$<$<BOOL:${SOFTLY_WERROR}>:-Werror=all-warnings>>")
