# A user's project. It takes softly from an installation, or from the sources in SOFTLY_SOURCE.
cmake_minimum_required(VERSION 3.24)
project(consumer C CXX)

if(SOFTLY_SOURCE)
  add_subdirectory(${SOFTLY_SOURCE} softly)
else()
  find_package(softly 0.1 REQUIRED)
endif()
add_executable(from_c ../../c/from_c.c)
add_executable(from_cpp ../../c/from_cpp17.cpp)
target_compile_features(from_cpp PRIVATE cxx_std_17)
target_link_libraries(from_c PRIVATE softly::softly m)
target_link_libraries(from_cpp PRIVATE softly::softly)
