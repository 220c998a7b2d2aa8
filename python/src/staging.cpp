// Moves host arrays of any strides to the device and back.
#include "staging.hpp"

#include <cstring>
#include <vector>

#include "core/problem.hpp"
#include "cuda/runtime/memory.hpp"
#include "vulkan/runtime/host.hpp"

namespace softly::python {
namespace {

/// Copies between two host arrays of one shape and type, from axis `d` on.
void rearrange(char* to, const Format& to_format, const char* from, const Format& from_format, int d = 0) {
  const int64_t size = core::size_of(to_format.dtype);
  const bool last_run = d == to_format.rank - 1 && to_format.strides[d] == 1 && from_format.strides[d] == 1;
  if (last_run || d == to_format.rank) {
    std::memcpy(to, from, last_run ? size * to_format.shape[d] : size);
    return;
  }
  for (int64_t i = 0; i < to_format.shape[d]; ++i) {
    rearrange(to + i * to_format.strides[d] * size, to_format, from + i * from_format.strides[d] * size,
              from_format, d + 1);
  }
}

std::shared_ptr<void> allocate(Backend backend, size_t bytes) {
  if (backend == Backend::vulkan) return vulkan::allocate(bytes);
  return {cuda::allocate(kCurrentDevice, bytes), [](void* memory) { cuda::release(kCurrentDevice, memory); }};
}

void copy_with_cuda(void* to, const void* from, size_t bytes) {
  cuda::copy(kCurrentDevice, to, from, bytes, nullptr);
  cuda::synchronize(kCurrentDevice, nullptr);
}

const softly_vulkan_data& vulkan_data(const Array& array) {
  return *static_cast<const softly_vulkan_data*>(array.data);
}

Format without_repeats(Format format) {
  for (int d = 0; d < format.rank; ++d) {
    if (format.strides[d] == 0 && format.shape[d] > 1) format.shape[d] = 1;
  }
  return format;
}

}  // namespace

Array staged_format(const Array& host, Backend backend) {
  Format format = without_repeats(host).dense();
  for (int d = 0; d < host.rank; ++d) {
    if (format.shape[d] != host.shape[d]) format.strides[d] = 0;
  }
  format.shape = host.shape;
  return {format, {}, {}, nullptr, {backend, kCurrentDevice}};
}

void launch_staged(Backend backend, const std::function<void(const softly_target&)>& launch) {
  backend == Backend::vulkan ? vulkan::run_on_own_device(launch) : launch(staging_target(backend));
}

softly_target staging_target(Backend backend) {
  return backend == Backend::vulkan ? vulkan::own_target() : target_on({backend, kCurrentDevice}, nullptr);
}

Staged::Staged(const Array& host, Backend backend)
    : host_{without_repeats(host), {}, {}, host.data, host.device},
      device_(staged_format(host_, backend)),
      whole_(staged_format(host, backend)) {
  if (host.count() > 0) memory_ = allocate(backend, device_.dense_bytes());
  whole_.data = device_.data = memory_.get();
}

void Staged::upload() const {
  if (!memory_) return;
  std::vector<char> packed(host_is_dense() ? 0 : device_.dense_bytes());
  if (!packed.empty()) rearrange(packed.data(), device_, static_cast<const char*>(host_.data), host_);
  const void* const from = packed.empty() ? host_.data : packed.data();
  device_.device.backend == Backend::vulkan
      ? vulkan::upload(vulkan_data(device_), from, device_.dense_bytes())
      : copy_with_cuda(device_.data, from, device_.dense_bytes());
}

void Staged::download() const {
  if (!memory_) return;
  std::vector<char> packed(host_is_dense() ? 0 : device_.dense_bytes());
  void* const to = packed.empty() ? host_.data : packed.data();
  device_.device.backend == Backend::vulkan
      ? vulkan::download(to, vulkan_data(device_), device_.dense_bytes())
      : copy_with_cuda(to, device_.data, device_.dense_bytes());
  if (!packed.empty()) rearrange(static_cast<char*>(host_.data), host_, packed.data(), device_);
}

bool Staged::host_is_dense() const {
  for (int d = 0; d < host_.rank; ++d) {
    if (host_.shape[d] > 1 && host_.strides[d] != device_.strides[d]) return false;
  }
  return true;
}

}  // namespace softly::python
