# The Python package: the module softly._core, beside links to the Python sources so that the build is importable.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE binding CONFIGURE_DEPENDS src/*.cpp)
# From Python 3.12 on, one module serves every later version.
nanobind_add_module(softly_python STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${binding})
target_include_directories(softly_python PRIVATE src)
target_link_libraries(softly_python PRIVATE softly_internal)
target_link_options(softly_python PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set(package ${CMAKE_CURRENT_BINARY_DIR}/softly)
set_target_properties(softly_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS softly_python LIBRARY DESTINATION softly)
  if(SOFTLY_NOTICES)
    install(DIRECTORY ${SOFTLY_NOTICES}/ DESTINATION softly/notices)
  endif()
  # Not every system has GCC's OpenMP. The copy keeps its name, as PyTorch's does, so that a process loads one of
  # them and has one pool of threads.
  if(OpenMP_gomp_LIBRARY)
    file(REAL_PATH ${OpenMP_gomp_LIBRARY} openmp)
    install(FILES ${openmp} DESTINATION softly RENAME libgomp.so.1)
    set_target_properties(softly_python PROPERTIES INSTALL_RPATH $ORIGIN)
  endif()
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB sources CONFIGURE_DEPENDS softly/*)
  list(FILTER sources EXCLUDE REGEX "/__pycache__$")
  foreach(source IN LISTS sources)
    cmake_path(GET source FILENAME name)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
