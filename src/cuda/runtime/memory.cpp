#include "cuda/runtime/memory.hpp"

#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {

void* allocate(int device, size_t bytes) {
  const CurrentDevice current(device);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), core::text("allocating ", bytes, " bytes").c_str());
  return memory;
}

void release(int device, void* memory) noexcept {
  try {
    const CurrentDevice current(device);
    check(cudaFree(memory), "freeing memory");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the memory went with its lost device
  }
}

std::shared_ptr<void> share(void* pages, size_t bytes) {
  check(cudaHostRegister(pages, bytes, cudaHostRegisterPortable), "sharing host memory");
  return {pages, cudaHostUnregister};
}

void copy(int device, void* to, const void* from, size_t bytes, void* stream) {
  const CurrentDevice current(device);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)), "copying");
}

void synchronize(int device, void* stream) {
  const CurrentDevice current(device);
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "waiting for a stream");
}

}  // namespace softly::cuda
