cmake_minimum_required(VERSION 3.24)
project(softly VERSION 0.1.0 DESCRIPTION "Softmax at the speed of a memory copy" LANGUAGES C CXX)

set(SOFTLY_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (when nvcc is found)")
option(SOFTLY_PYTHON "Build the Python module" OFF)
option(SOFTLY_TESTS "Build the C and C++ tests" OFF)
option(SOFTLY_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;$<$<BOOL:${SOFTLY_WERROR}>:-Werror>>")

# All of the library, with its private headers. The shared library, the Python module and the tests link it.
add_library(softly_internal STATIC
  src/api/boundary.cpp
  src/api/sample.cpp
  src/api/softmax.cpp
  src/api/target.cpp
  src/core/arrange.cpp
  src/core/describe.cpp
  src/core/describe_gradient.cpp
  src/core/describe_sampling.cpp
  src/core/layout.cpp
  src/core/options.cpp
  src/core/overlap.cpp
  src/core/rows.cpp
  src/cpu/sampling/backend.cpp
  src/cpu/sampling/plan.cpp)
target_include_directories(softly_internal PUBLIC include src)
target_compile_definitions(softly_internal PRIVATE SOFTLY_VERSION="${PROJECT_VERSION}")
include(src/cpu/build.cmake)
include(src/cuda/build.cmake)

if(NOT SKBUILD)
  include(cmake/library.cmake)
endif()
if(SOFTLY_PYTHON)
  add_subdirectory(python)
endif()
if(SOFTLY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
