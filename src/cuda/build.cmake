# Adds the CUDA back end to softly_internal, or a stand-in that says why it is missing.
target_sources(softly_internal PRIVATE src/cuda/absent.cpp)
