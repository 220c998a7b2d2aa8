#include "harness/memory.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "cuda/runtime/memory.hpp"
#include "harness/vulkan.hpp"

namespace softly::test {
namespace {

constexpr size_t kFence = 64 << 10;  // a whole number of pages on every processor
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
  size = (size + kFence - 1) / kFence * kFence;
  void* mapping =
      mmap(nullptr, size + 2 * kFence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  bytes_ = {static_cast<std::byte*>(mapping) + kFence, size};
  if (mprotect(bytes_.data(), size, PROT_READ | PROT_WRITE) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
  madvise(bytes_.data(), size,
          MADV_HUGEPAGE);  // only a hint: it spares the huge tests millions of page faults
}

Allocation::~Allocation() {
  if (backend_ == Backend::cuda) {
    cuda::release(kCurrentDevice, bytes_.data());
  } else if (backend_ == Backend::cpu) {
    munmap(bytes_.data() - kFence, bytes_.size() + 2 * kFence);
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
