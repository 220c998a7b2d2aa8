# The shared library, softly::softly, which exports the C interface and nothing else, and its installation.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(CONFIGURE OUTPUT no_code.cpp CONTENT "")  # CMake wants a source for every library
add_library(softly SHARED ${CMAKE_CURRENT_BINARY_DIR}/no_code.cpp)
add_library(softly::softly ALIAS softly)
target_link_libraries(softly PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,softly_internal>")
target_link_options(softly PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
target_include_directories(softly INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(softly PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/softly)
write_basic_package_version_file(softlyConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS softly EXPORT softlyTargets)
install(DIRECTORY include/ TYPE INCLUDE COMPONENT headers)
if(SOFTLY_NOTICES)
  install(DIRECTORY ${SOFTLY_NOTICES}/ DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices)
endif()
install(EXPORT softlyTargets NAMESPACE softly:: DESTINATION ${package_dir})
install(FILES cmake/softlyConfig.cmake ${CMAKE_CURRENT_BINARY_DIR}/softlyConfigVersion.cmake
  DESTINATION ${package_dir})

# Its paths are relative to itself, so that an installation can be moved.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/softly.pc.in softly.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/softly.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
