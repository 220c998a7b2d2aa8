# The library that users link, softly::softly, and its installation. It is shared unless BUILD_SHARED_LIBS is off.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(dependencies "")  # that a user's CMake has to find
set(link_flags "")    # that pkg-config gives beside the library
if(DEFINED BUILD_SHARED_LIBS AND NOT BUILD_SHARED_LIBS)
  # Each family has its own objects in the archive, so a program links only those that it calls.
  set(installed softly softly_internal)
  set_target_properties(softly_internal PROPERTIES OUTPUT_NAME softly)
  set(runtimes ${CMAKE_CXX_IMPLICIT_LINK_LIBRARIES})  # for a program in C
  list(FILTER runtimes INCLUDE REGEX "^(stdc\\+\\+|c\\+\\+|m)$")
  add_library(softly INTERFACE)
  target_link_libraries(softly INTERFACE $<LINK_ONLY:softly_internal> ${runtimes})
  list(APPEND runtimes ${CMAKE_DL_LIBS})
  if(SOFTLY_OPENMP)
    # By their names, since CMake has no OpenMP for C++ in a project that has only C.
    set_property(TARGET softly_internal PROPERTY INTERFACE_LINK_LIBRARIES ${CMAKE_DL_LIBS} ${OpenMP_CXX_LIBRARIES})
    list(APPEND runtimes ${OpenMP_CXX_LIB_NAMES})
  endif()
  if(SOFTLY_HAS_CUDA)
    set_property(TARGET softly_internal APPEND PROPERTY INTERFACE_LINK_LIBRARIES $<LINK_ONLY:CUDA::cudart_static>)
    set(dependencies "find_dependency(CUDAToolkit ${CUDAToolkit_VERSION_MAJOR})")
    set(link_flags " -L${CUDAToolkit_LIBRARY_DIR}")
    list(PREPEND runtimes cudart_static rt)
  endif()
  list(JOIN runtimes " -l" runtimes)
  string(APPEND link_flags " -l${runtimes}")
else()
  set(installed softly)
  file(CONFIGURE OUTPUT no_code.cpp CONTENT "")  # CMake wants a source for every library
  add_library(softly SHARED ${CMAKE_CURRENT_BINARY_DIR}/no_code.cpp)
  target_link_libraries(softly PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,softly_internal>")
  set_target_properties(softly PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  # It exports the C interface and nothing else. On macOS each library's names are its own anyway.
  if(NOT APPLE)
    target_link_options(softly PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
  endif()
endif()
add_library(softly::softly ALIAS softly)
target_include_directories(softly INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/softly)
write_basic_package_version_file(softlyConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
configure_file(cmake/softlyConfig.cmake.in softlyConfig.cmake @ONLY)
install(TARGETS ${installed} EXPORT softlyTargets)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT headers)
if(SOFTLY_NOTICES)
  install(DIRECTORY ${SOFTLY_NOTICES}/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices)
endif()
install(EXPORT softlyTargets NAMESPACE softly:: DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/softlyConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/softlyConfigVersion.cmake
  DESTINATION ${package_dir})

# Its paths are relative to itself, so that an installation can be moved.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/softly.pc.in softly.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/softly.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
