# Adds the Vulkan back end to softly_internal, or a stand-in that says why it is missing.

set(SOFTLY_HAS_VULKAN OFF)
if(SOFTLY_VULKAN)
  # The loader is opened at run time, so only the headers and the shader compiler are needed.
  set(required "")
  if(NOT SOFTLY_VULKAN STREQUAL "AUTO")
    set(required REQUIRED)
  endif()
  find_path(SOFTLY_VULKAN_HEADERS vulkan/vulkan_core.h HINTS $ENV{VULKAN_SDK}/include ${required})
  find_program(SOFTLY_GLSLC glslc HINTS $ENV{VULKAN_SDK}/bin ${required})
  if(SOFTLY_VULKAN_HEADERS AND SOFTLY_GLSLC)
    set(SOFTLY_HAS_VULKAN ON)
  endif()
endif()
if(NOT SOFTLY_HAS_VULKAN)
  message(STATUS "softly: building without Vulkan")
  target_sources(softly_internal PRIVATE src/vulkan/absent.cpp)
  return()
endif()
message(STATUS "softly: building with Vulkan")

# Compiles a shader to NAME.inc, a list of SPIR-V words that `target` includes. More arguments go to glslc.
# Optimising is left to the driver: glslc 2023.2 loses `precise` as it inlines, and the results are then wrong.
add_custom_target(softly_shaders)
function(softly_add_shader target name source)
  set(folder ${PROJECT_BINARY_DIR}/shaders)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.inc DEPFILE ${folder}/${name}.d DEPENDS ${source}
    COMMAND ${SOFTLY_GLSLC} --target-env=vulkan1.1 -O0 -Werror -mfmt=num -MD -MF ${folder}/${name}.d ${ARGN}
      ${source} -o ${folder}/${name}.inc VERBATIM)
  add_custom_target(${name}_shader DEPENDS ${folder}/${name}.inc)
  add_dependencies(softly_shaders ${name}_shader)
  add_dependencies(${target} ${name}_shader)
endfunction()

softly_add_shader(softly_internal softmax_f32 ${CMAKE_CURRENT_LIST_DIR}/shaders/softmax.comp)
softly_add_shader(softly_internal softmax_16_bit ${CMAKE_CURRENT_LIST_DIR}/shaders/softmax.comp -DSOFTLY_16_BIT)
softly_add_shader(softly_internal softmax_float16 ${CMAKE_CURRENT_LIST_DIR}/shaders/softmax.comp -DSOFTLY_16_BIT
  -DSOFTLY_FLOAT16)
set_property(SOURCE src/vulkan/runtime/context.cpp PROPERTY INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/shaders)

file(GLOB_RECURSE vulkan_sources CONFIGURE_DEPENDS src/vulkan/*.cpp)
list(FILTER vulkan_sources EXCLUDE REGEX "/absent.cpp$")
target_sources(softly_internal PRIVATE ${vulkan_sources})
target_include_directories(softly_internal SYSTEM PUBLIC $<BUILD_INTERFACE:${SOFTLY_VULKAN_HEADERS}>)
