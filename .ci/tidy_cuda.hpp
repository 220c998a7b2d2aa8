// For clang-tidy: what nvcc has built in and Clang's CUDA headers lack.
#pragma once

template <class T>
__device__ void __stwb(T* address, T value);
template <class T>
__device__ void __stcs(T* address, T value);
