// A test's description of a call whose rows each have their own options, or of its gradient.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/call.hpp"

namespace softly::test {

/// An array's elements, before they are rounded to its type. Rows and positions count in row-major order. An
/// element that is broadcast takes the value of its first use.
using Values = std::function<double(int64_t row, int64_t position)>;

/// mean + spread * N(0, 1).
Values normal(uint64_t seed, double spread, double mean = 0);

/// Whole numbers from `least` to `most`.
Values between(uint64_t seed, int64_t least, int64_t most);

/// Each row holds one of `choices`, in turn.
Values by_row(std::vector<double> choices);

/// An option that is an array.
struct Field {
  Dtype dtype;
  Values values;
  std::vector<int> shared = {};  // the axes of x along which its extent is 1, besides a per-row option's own
  Arrangement arrangement = {};
  bool least_rank = false;  // whether it leaves out each axis of extent 1 that it may
};

/// The arrays of a call: those that may be written, and then the options.
enum Slot : uint8_t {
  kX,
  kOut,
  kOutGradient,
  kXGradient,
  kBiasGradient,
  kSinkGradient,
  kScale,
  kBias,
  kBiasScale,
  kWhere,
  kLengths,
  kQueryStart,
  kSink,
  kSlotCount
};

const char* name_of(Slot slot);

/// What only a gradient has. Its `out` is the reference's result, rounded.
struct Backward {
  Values upstream = normal(99, 1);
  Arrangement out_gradient = {};
  Arrangement x_gradient = {};
  Slot over = kXGradient;  // the input that x_gradient replaces, for the results that allow it
  bool to_options = true;  // whether a bias and a sink get their gradients
  std::optional<Dtype> free_type = std::nullopt;  // of those two, and of logsumexp's out_gradient
};

/// One array at x's rank, and the axes that the library is not shown.
struct ArrayForm {
  Dtype dtype;
  Shape shape;
  Arrangement arrangement;
  std::vector<bool> hidden;

  [[nodiscard]] View view(void* data) const;
};

using Addresses = std::array<void*, kSlotCount>;

/// Whatever is excluded holds NaN, in every array.
struct Scenario {
  Call call;  // its options hold the numbers
  Values x = normal(1, 3);
  std::array<std::optional<Field>, kSlotCount> fields = {};
  bool gradient = false;
  Backward backward = {};
  int64_t first_row = 0;      // added to the row that each Values is asked for
  bool exact_logits = false;  // see RowInput

  std::optional<Field>& operator[](Slot slot) { return fields[slot]; }
  [[nodiscard]] bool has_sink() const { return fields[kSink] || call.options.sink; }

  /// Nothing if the call has no such array.
  [[nodiscard]] std::optional<ArrayForm> form(Slot slot, Result result) const;

  /// The slot whose memory `slot` uses: another one if it is written in place.
  [[nodiscard]] Slot home(Slot slot, Result result) const;

  void run(Result result, const Addresses& addresses, Backend backend) const;
  [[nodiscard]] std::string explain(Result result, Backend backend) const;

  /// All that is needed to repeat the call, for a failure's message.
  [[nodiscard]] std::string describe(Result result) const;
};

}  // namespace softly::test
