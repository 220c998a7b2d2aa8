#include "harness/memory.hpp"

#include <cstring>

#include "cuda/runtime/memory.hpp"
#include "harness/system.hpp"
#include "harness/vulkan.hpp"

namespace softly::test {
namespace {

constexpr int kCurrentDevice = -1;

}  // namespace

Allocation::Allocation(Backend backend, size_t size) : backend_(backend) {
  if (backend == Backend::cuda) {
    bytes_ = {static_cast<std::byte*>(cuda::allocate(kCurrentDevice, size)), size};
    return;
  }
  if (backend == Backend::vulkan) {
    vulkan_buffer_ = allocate_on_vulkan(size, bytes_);
    return;
  }
  bytes_ = map_fenced(size);
}

Allocation::~Allocation() {
  if (backend_ == Backend::cuda) {
    cuda::release(kCurrentDevice, bytes_.data());
  } else if (backend_ == Backend::cpu) {
    unmap_fenced(bytes_);
  }
}

void copy(Backend backend, void* to, const void* from, size_t size) {
  if (size == 0) return;
  if (backend == Backend::cuda) {
    cuda::copy(kCurrentDevice, to, from, size, nullptr);
    cuda::synchronize(kCurrentDevice, nullptr);
  } else {
    std::memcpy(to, from, size);
  }
}

Target target_of(Backend backend) {
  if (backend == Backend::vulkan) return vulkan_target();
  return backend == Backend::cuda ? Target(Cuda{}) : Target(Cpu{});
}

}  // namespace softly::test
