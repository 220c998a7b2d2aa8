// A result that bypasses the cache is written in another order when it lies at its input's place in a page.
#include "cpu/rows/tuning.hpp"
#include "harness/conformance.hpp"

namespace softly::test {
namespace {

class CpuStreaming : public OnBackend {};

TEST_P(CpuStreaming, BitsDoNotDependOnTheOutputsPlaceInAPage) {
  constexpr int64_t kPage = 4096 / sizeof(float);
  constexpr int64_t kRoom = cpu::tuning::kStreamBytes / sizeof(float) + 4 * kPage;
  std::vector<float> memory(2 * kRoom);
  for (int64_t i = 0; i < kRoom; ++i) memory[i] = float(i % 1009) / 64;
  const float* const x = memory.data();
  const auto room = std::span(memory).subspan(kRoom);

  for (const int64_t length : {32, 131, 1027}) {
    const Shape shape{(kRoom - 2 * kPage) / length, length};
    const auto result_at = [&](int64_t place) {
      const auto y = room.subspan(place, shape[0] * length);
      std::ranges::fill(room, 0);
      softmax(view(x, shape), view(y.data(), shape));
      EXPECT_EQ(std::ranges::count(room, 0), kRoom - std::ssize(y)) << "length " << length << " at " << place;
      return std::vector(y.begin(), y.end());
    };
    const std::vector<float> apart = result_at(kPage / 2);
    // Long rows are written one row behind their reading.
    for (const int64_t place : {int64_t{0}, length % kPage + 5}) {
      EXPECT_TRUE(result_at(place) == apart) << "length " << length << " at " << place;
    }
  }
}

SOFTLY_INSTANTIATE(any, CpuStreaming, cpu_settings(Dtype::f32));

}  // namespace
}  // namespace softly::test
