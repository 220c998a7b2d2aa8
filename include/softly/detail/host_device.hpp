// Marks the arithmetic that the CPU and CUDA share.
#pragma once

// Always inlined: the CPU kernels are compiled once per instruction set, and the linker would otherwise keep
// one copy of a shared function, built for any one of them.
#ifdef __CUDACC__
#define SOFTLY_INLINE __host__ __device__ __forceinline__
#else
#define SOFTLY_INLINE inline __attribute__((always_inline))
#endif
