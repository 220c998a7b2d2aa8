// A staged array of any type, whose elements are reached by the row and position of x that they belong to.
#pragma once

#include <vector>

#include "harness/numbers.hpp"
#include "harness/rows.hpp"
#include "harness/scenario.hpp"
#include "harness/staged_array.hpp"

namespace softly::test {

/// Element (row, position) lies at rows[row] + positions[position].
struct Offsets {
  Offsets() = default;
  Offsets(const Call& call, const Shape& shape, const Arrangement& arrangement);

  Shape rows{0};
  Shape positions{0};
};

class RowArray {
 public:
  explicit RowArray(Backend backend) : staged_(backend) {}

  /// With `per_row`, a row has only position 0.
  void lay_out(const Call& call, const ArrayForm& form, bool per_row, std::byte filler);

  /// Sets and uploads the elements that `kept(row, position)` picks. The rest stay filler.
  template <class Value, class Kept>
  void fill(Value value, Kept kept) {
    for (int64_t row = std::ssize(offsets_.rows) - 1; row >= 0; --row) {
      for (int64_t j = std::ssize(offsets_.positions) - 1; j >= 0; --j) {
        if (kept(row, j)) store(offsets_.rows[row] + offsets_.positions[j], value(row, j));
      }
    }
    staged_.upload();
  }

  /// What is stored for a row.
  [[nodiscard]] Row row(int64_t row);

  /// Downloads an output, and returns its elements in row-major order of its rows and positions. It throws
  /// if anything else was written.
  std::vector<Bits> collect(const char* name);

  [[nodiscard]] StagedArray& staged() { return staged_; }

 private:
  void store(int64_t offset, double value);

  StagedArray staged_;
  Dtype dtype_ = Dtype::f32;
  Offsets offsets_;
  Offsets own_offsets_;  // without the repeats of a broadcast
};

}  // namespace softly::test
