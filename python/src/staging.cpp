// Moves host arrays of any strides to the device and back.
#include "staging.hpp"

#include <chrono>
#include <cstring>
#include <vector>

#include "core/problem.hpp"
#include "cuda/memory.hpp"

namespace softly::python {
namespace {

constexpr int kCurrentDevice = -1;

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

template <class Enqueue>
double seconds_each(int repeats, Enqueue enqueue) {
  enqueue();
  cuda::synchronize(kCurrentDevice, nullptr);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) enqueue();
  cuda::synchronize(kCurrentDevice, nullptr);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
}

}  // namespace

Array staged_format(const Array& host) {
  return {host.dense(), {}, {}, nullptr, {Backend::cuda, kCurrentDevice}};
}

Array without_repeats(const Array& host) {
  Array result{static_cast<const Format&>(host), {}, {}, host.data, host.device};
  for (int d = 0; d < host.rank; ++d) {
    if (host.strides[d] == 0 && host.shape[d] > 1) result.shape[d] = 1;
  }
  return result;
}

Staged::Staged(const Array& host)
    : host_{static_cast<const Format&>(host), {}, {}, host.data, host.device}, device_(staged_format(host)) {
  if (host.count() > 0) device_.data = cuda::allocate(kCurrentDevice, device_.dense_bytes());
}

Staged::~Staged() {
  if (device_.data) cuda::release(kCurrentDevice, device_.data);
}

void Staged::upload() const {
  if (host_is_dense()) return copy(device_.data, host_.data);
  std::vector<char> packed(device_.dense_bytes());
  rearrange(packed.data(), device_, static_cast<const char*>(host_.data), host_);
  copy(device_.data, packed.data());
}

void Staged::download() const {
  if (host_is_dense()) return copy(host_.data, device_.data);
  std::vector<char> packed(device_.dense_bytes());
  copy(packed.data(), device_.data);
  rearrange(static_cast<char*>(host_.data), host_, packed.data(), device_);
}

bool Staged::host_is_dense() const {
  for (int d = 0; d < host_.rank; ++d) {
    if (host_.shape[d] > 1 && host_.strides[d] != device_.strides[d]) return host_.count() == 0;
  }
  return true;
}

void Staged::copy(void* to, const void* from) const {
  if (!device_.data) return;
  cuda::copy(kCurrentDevice, to, from, device_.dense_bytes(), nullptr);
  cuda::synchronize(kCurrentDevice, nullptr);
}

std::pair<double, double> time_on_device(const Array& host, int repeats) {
  const Staged input(host);
  const Staged output(host);
  input.upload();
  const softly_array x = input.array().c_array();
  const softly_array out = output.array().c_array();
  const softly_target target = target_on(input.array().device, nullptr);
  return {seconds_each(repeats, [&] { check(softly_softmax(&x, &out, nullptr, &target)); }),
          seconds_each(repeats,
                       [&] { cuda::copy(kCurrentDevice, out.data, x.data, host.dense_bytes(), nullptr); })};
}

}  // namespace softly::python
