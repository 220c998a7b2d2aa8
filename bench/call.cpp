// Times one C call on one short row, which is mostly the call's own cost.
#include <softly/softmax.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <numeric>

int main() {
  constexpr int64_t kLength = 128;
  constexpr int kCalls = 20000;
  std::array<float, kLength> x{};
  std::array<float, kLength> y{};
  std::iota(x.begin(), x.end(), 0.F);
  const softly_array input{x.data(), SOFTLY_F32, 1, &kLength, nullptr};
  const softly_array output{y.data(), SOFTLY_F32, 1, &kLength, nullptr};
  std::array<double, 51> turns{};
  for (double& microseconds : turns) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) {
      if (softly_softmax(&input, &output, nullptr, nullptr) != SOFTLY_OK) return 1;
    }
    microseconds =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(turns);
  std::printf("softmax of f32 [128]: %.3f µs a call\n", turns[turns.size() / 2] / kCalls);
}
