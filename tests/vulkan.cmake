# The Vulkan tests that are programs of their own, or need another environment.

# lavapipe takes its subgroup size from this variable: here 4, where it is usually 8.
add_test_group(vulkan_narrow_subgroups "f32/Conformance.BitsAreTheSameInPlace/vulkan")
set_property(TEST vulkan_narrow_subgroups APPEND PROPERTY ENVIRONMENT LP_NATIVE_VECTOR_WIDTH=128)

# The shader as a device would run it that cuts each subgroup in two: its first three threads, and the others. A shuffle
# gives NaN there, as one that leaves its subgroup may.
softly_add_shader(softly_tests uneven_subgroups ${PROJECT_SOURCE_DIR}/src/vulkan/shaders/softmax.comp
  "-Dgl_NumSubgroups=(2*gl_NumSubgroups)" "-Dgl_SubgroupID=(2*gl_SubgroupID+uint(gl_SubgroupInvocationID>=3))"
  "-DsubgroupShuffleXor(value,bit)=0x7fc00000u")
target_include_directories(softly_tests PRIVATE ${PROJECT_BINARY_DIR}/shaders)

# The example is built as an engine would build it: C++17, with the shared library and its own link to the loader.
if(CMAKE_CROSSCOMPILING)  # there is then no loader to link, and no validation layer
  return()
endif()
find_package(Vulkan REQUIRED)
softly_add_program(vulkan_example ${PROJECT_SOURCE_DIR}/examples/vulkan_tensor.cpp)
set_target_properties(softly_vulkan_example PROPERTIES CXX_STANDARD 17)
target_compile_options(softly_vulkan_example PRIVATE -pedantic-errors -Wno-missing-field-initializers)
target_link_libraries(softly_vulkan_example PRIVATE softly::softly Vulkan::Vulkan)

# The benchmark checks its results with the tests' reference.
add_executable(softly_vulkan_bench ${PROJECT_SOURCE_DIR}/bench/vulkan.cpp)
softly_add_shader(softly_vulkan_bench copy ${PROJECT_SOURCE_DIR}/bench/vulkan_copy.comp)
target_include_directories(softly_vulkan_bench PRIVATE cpp ${PROJECT_BINARY_DIR}/shaders)
target_link_libraries(softly_vulkan_bench PRIVATE softly_internal)
add_test(NAME vulkan_bench COMMAND softly_vulkan_bench 16 1)

set_tests_properties(vulkan_example vulkan_bench PROPERTIES SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "Validation"
  ENVIRONMENT "VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation;\
VK_LAYER_ENABLES=VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT")
