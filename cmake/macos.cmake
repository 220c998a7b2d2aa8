# Builds for macOS on Arm with zig's compiler, which has no OpenMP.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_C_COMPILER zig cc -target aarch64-macos)
set(CMAKE_CXX_COMPILER zig c++ -target aarch64-macos)
foreach(language C CXX)
  set(CMAKE_${language}_ARCHIVE_CREATE "zig ar qcs <TARGET> <OBJECTS>")
  set(CMAKE_${language}_ARCHIVE_FINISH "")
endforeach()
find_program(CMAKE_INSTALL_NAME_TOOL true)  # CMake insists on one, but needs it only to install
set(SOFTLY_OPENMP OFF CACHE BOOL "")
