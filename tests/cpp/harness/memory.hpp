// A back end's memory, laid out so that a stray access is noticed.
#pragma once

#include <softly/softmax.hpp>

#include <cstddef>
#include <memory>
#include <span>

namespace softly::test {

/// On the host, whole pages between two that fault, which take no room until they are touched. On a GPU,
/// exactly the bytes asked for, which compute-sanitizer watches. On Vulkan, a mapped buffer.
class Allocation {
 public:
  Allocation(Backend backend, size_t size);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  Backend backend_;
  std::span<std::byte> bytes_;
  std::shared_ptr<void> vulkan_buffer_;
};

/// Copies between any two of host memory and the back end's, after earlier calls, and waits.
void copy(Backend backend, void* to, const void* from, size_t size);

Target target_of(Backend backend);

}  // namespace softly::test
