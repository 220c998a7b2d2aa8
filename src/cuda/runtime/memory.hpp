// Device memory for callers that have none of their own: the Python module and the tests.
// `device` is an ordinal, or -1 for the current one, and `stream` is a cudaStream_t. Failures throw.
#pragma once

#include <cstddef>
#include <memory>

namespace softly::cuda {

void* allocate(int device, size_t bytes);

/// Waits for the device's work, then frees.
void release(int device, void* memory) noexcept;

/// Lets every device reach these pages of host memory, for as long as the result lives.
std::shared_ptr<void> share(void* pages, size_t bytes);

/// Enqueues a copy between any two of host and device memory.
void copy(int device, void* to, const void* from, size_t bytes, void* stream);

void synchronize(int device, void* stream);

}  // namespace softly::cuda
