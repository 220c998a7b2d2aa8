include("${CMAKE_CURRENT_LIST_DIR}/softlyTargets.cmake")
