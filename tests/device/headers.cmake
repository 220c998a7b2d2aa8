# Installs the headers alone, and compiles with nothing else: the example, and the misuses, which must each fail by name.
# It takes BUILD, SOURCE and NVCC.
set(prefix ${BUILD}/tests/headers)
file(REMOVE_RECURSE ${prefix})
execute_process(COMMAND ${CMAKE_COMMAND} --install ${BUILD} --component headers --prefix ${prefix}
  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
set(nvcc ${NVCC} -std=c++17 -I${prefix}/include -Werror=all-warnings)
execute_process(COMMAND ${nvcc} ${SOURCE}/examples/persistent_select.cu -o ${prefix}/example COMMAND_ERROR_IS_FATAL ANY)

set(misuse 0)
foreach(message "a Group is whole warps" "needs its Scratch" "more rows than the Group's MostRows" "values must be __half"
    "select takes __half" "a SoftmaxState is of float or double")
  execute_process(COMMAND ${nvcc} -x cu -ptx -DMISUSE=${misuse} ${SOURCE}/tests/device/misuse.cu.in -o ${prefix}/misuse.ptx
    ERROR_VARIABLE errors)
  math(EXPR misuse "${misuse} + 1")
  if(NOT errors MATCHES "static assertion failed with \"softly: [^\n]*${message}")
    message(FATAL_ERROR "no error says '${message}':\n${errors}")
  endif()
endforeach()
