#include "harness/rows.hpp"

#include <algorithm>
#include <random>

namespace softly::test {
namespace {

/// Rows are drawn from this pool, which is several times quicker than drawing each value afresh.
const Row& logit_pool() {
  static const Row pool = [] {
    std::mt19937_64 engine(1);
    std::normal_distribution<double> normal(0, 3);
    Row values(1 << 16);
    for (double& value : values) value = normal(engine);
    return values;
  }();
  return pool;
}

/// Knuth's 64-bit linear congruential generator, of which only the high bits are good.
class Picker {
 public:
  explicit Picker(uint64_t seed) : state_(seed * 0x9e3779b97f4a7c15) {}

  size_t below(size_t limit) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return (state_ >> 32) * limit >> 32;
  }

 private:
  uint64_t state_;
};

void repeat_along_broadcast_axes(const Call& call, Row& row) {
  int64_t step = 1;
  for (int axis = call.rank() - 1; axis >= 0; --axis) {
    if (!call.in_row(axis)) continue;
    if (call.x.broadcasts(axis)) {
      for (int64_t j = 0; j < std::ssize(row); ++j) row[j] = row[j - j / step % call.shape[axis] * step];
    }
    step *= call.shape[axis];
  }
}

}  // namespace

std::vector<int32_t> pick_rows(int64_t batch, int64_t distinct) {
  Picker picker(batch);
  std::vector<int32_t> picks(batch);
  for (int64_t row = 0; row < batch; ++row)
    picks[row] = int32_t(row < distinct ? row : picker.below(distinct));
  return picks;
}

Row random_row(int64_t length, uint64_t seed) {
  const Row& pool = logit_pool();
  Picker picker(seed << 32 | length);
  Row row(length);
  for (double& value : row) value = pool[picker.below(pool.size())];
  return row;
}

Rows random_rows(const Call& call) {
  const int64_t length = call.row_length();
  Rows rows(length > 1 << 16 ? 1 : std::clamp<int64_t>(8192 / (length + 1), 2, 24));
  for (size_t seed = 0; seed < rows.size(); ++seed) {
    rows[seed] = random_row(length, seed);
    repeat_along_broadcast_axes(call, rows[seed]);
  }
  return rows;
}

}  // namespace softly::test
