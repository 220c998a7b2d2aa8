# The device API's tests, example and benchmark. They are built as a caller would build them: C++17, and the headers alone.
function(softly_use_device_api target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(${target} PRIVATE "$<$<BOOL:${SOFTLY_WERROR}>:-Werror=all-warnings>")
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 17 CUDA_EXTENSIONS OFF)
endfunction()

foreach(kernels softly_plain_kernels softly_fast_math_kernels)
  add_library(${kernels} OBJECT device/kernels.cu)
  softly_use_device_api(${kernels})
  target_sources(softly_tests PRIVATE $<TARGET_OBJECTS:${kernels}>)
endforeach()
target_compile_options(softly_fast_math_kernels PRIVATE --use_fast_math -DSOFTLY_FAST_MATH
  -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF2_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ -D__CUDA_NO_BFLOAT16_CONVERSIONS__)
target_sources(softly_tests PRIVATE device/group.cpp)

function(softly_add_device_program name source)
  softly_add_program(${name} ${source})
  softly_use_device_api(softly_${name})
endfunction()
softly_add_device_program(select_example ${PROJECT_SOURCE_DIR}/examples/persistent_select.cu)
softly_add_device_program(select_bench ${PROJECT_SOURCE_DIR}/bench/select.cu)

foreach(script headers async)
  add_test(NAME device_${script} COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DSOURCE=${PROJECT_SOURCE_DIR}
    -DNVCC=${CMAKE_CUDA_COMPILER} -P ${CMAKE_CURRENT_LIST_DIR}/${script}.cmake)
endforeach()
