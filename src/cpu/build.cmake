# Adds the CPU back end to softly_internal.
target_sources(softly_internal PRIVATE src/cpu/backend.cpp)
