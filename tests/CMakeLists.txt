# The C and C++ tests. GoogleTest is linked statically, so softly_tests runs on a machine that lacks it.
find_package(GTest CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp cpp/harness/*.cpp)
if(NOT SOFTLY_HAS_CUDA)
  list(FILTER sources EXCLUDE REGEX "/cuda_runtime_[^/]*$")
endif()
if(SOFTLY_HAS_VULKAN)
  list(FILTER sources EXCLUDE REGEX "/no_vulkan.cpp$")
else()
  list(FILTER sources EXCLUDE REGEX "/vulkan_[^/]*$")
endif()
add_executable(softly_tests ${sources})
target_link_libraries(softly_tests PRIVATE softly_internal GTest::gtest)
if(SOFTLY_HAS_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_link_libraries(softly_tests PRIVATE CUDA::cudart_static)
endif()

# One process for each group of tests. A group that could run none of its tests exits with 77.
function(add_test_group name filter)
  add_test(NAME ${name} COMMAND softly_tests --gtest_brief=1 --gtest_filter=${filter})
  # Groups run side by side, where spinning OpenMP workers would only take each other's cores.
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

add_test_group(front_end "-*/cpu_*:*/cuda*:Cuda*:*/vulkan*:Vulkan*")
add_test_group(cpu_16_bit "*f16/*/cpu_*-*Huge*")
add_test_group(cpu_other "*/cpu_*-*f16/*:*Huge*:*Sampler.*")
add_test_group(cpu_sampling "*Sampler.*/cpu_*")
add_test_group(cpu_huge "*Huge*/cpu_*")
add_test_group(cuda "*/cuda*")
add_test_group(cuda_specific "Cuda*")
add_test_group(vulkan_16_bit "*f16/*/vulkan*")
add_test_group(vulkan_other "*/vulkan*:Vulkan*-*f16/*")
# Each of these takes 3 to 8 GiB: the first for its arrays, the others for lavapipe's compiled pipelines.
set_tests_properties(cpu_huge vulkan_16_bit vulkan_other PROPERTIES RESOURCE_LOCK memory)

# The public headers, as users build them: C99 and C++17, against the shared library.
add_executable(softly_c_test c/from_c.c)
add_executable(softly_cpp17_test c/from_cpp17.cpp)
set_target_properties(softly_c_test PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
set_target_properties(softly_cpp17_test PROPERTIES CXX_STANDARD 17)
foreach(program softly_c_test softly_cpp17_test)
  target_compile_options(${program} PRIVATE -pedantic-errors)
  target_link_libraries(${program} PRIVATE softly::softly m)
  add_test(NAME ${program} COMMAND ${program})
endforeach()

if(SOFTLY_HAS_VULKAN)
  include(vulkan.cmake)
endif()
