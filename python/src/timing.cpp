#include "timing.hpp"

#include <chrono>

#include "cuda/runtime/memory.hpp"
#include "staging.hpp"

namespace softly::python {
namespace {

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

std::pair<double, double> time_on_device(const Array& host, int repeats) {
  const Staged input(host, Backend::cuda);
  const Staged output(host, Backend::cuda);
  input.upload();
  const softly_array x = input.array().c_array();
  const softly_array out = output.array().c_array();
  const softly_target target = target_on(input.array().device, nullptr);
  return {seconds_each(repeats, [&] { check(softly_softmax(&x, &out, nullptr, &target)); }),
          seconds_each(repeats,
                       [&] { cuda::copy(kCurrentDevice, out.data, x.data, host.dense_bytes(), nullptr); })};
}

}  // namespace softly::python
