// A test's description of a call: its shape, its options, and how each array lies in memory.
#pragma once

#include <softly/softmax.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace softly::test {

using Shape = std::vector<int64_t>;

int64_t count_of(const Shape& shape);

enum class Placement : uint8_t {
  guarded,      // guard bytes on both sides
  flush_start,  // the lowest element begins its allocation
  flush_end,    // the highest element ends its allocation
};

/// Dense and row-major by default. Unlike strides, it fits any shape of its rank.
struct Arrangement {
  std::vector<int> order = {};  // the axes, from slowest to fastest
  Shape steps = {};             // a factor of each axis's stride: 2 slices, -1 reverses, 0 broadcasts
  int64_t padding = 0;          // unused elements after each run along the fastest axis
  int64_t offset = 0;           // elements between a 256-byte boundary and the lowest element
  Placement placement = Placement::guarded;

  [[nodiscard]] Shape strides(const Shape& shape) const;
  [[nodiscard]] bool broadcasts(int axis) const { return !steps.empty() && steps[axis] == 0; }
};

std::string describe_array(Dtype dtype, const Shape& shape, const Arrangement& arrangement);

/// What is asked of a call.
struct Result {
  Operation operation;
  Dtype dtype;
};

/// Each operation with each output type that `input` allows.
std::vector<Result> results_of(Dtype input);

struct Call {
  Dtype dtype;
  Shape shape;
  Options options = {};
  Arrangement x = {};
  Arrangement out = {};
  bool in_place = false;   // for the results that have x's shape and type
  bool keep_axes = false;  // whether logsumexp's output keeps the row's axes
  int threads = 0;         // on the CPU; 0 leaves the setting alone

  [[nodiscard]] int rank() const { return int(shape.size()); }
  [[nodiscard]] bool in_row(int axis) const;
  [[nodiscard]] int64_t row_length() const;

  /// At x's rank, whether or not the axes are kept.
  [[nodiscard]] Shape out_shape(Operation operation) const;
  [[nodiscard]] bool runs_in_place(Result result) const;
  [[nodiscard]] const Arrangement& out_arrangement(Result result) const;

  [[nodiscard]] ConstView x_view(const void* data) const;
  [[nodiscard]] View out_view(Result result, void* data) const;

  [[nodiscard]] std::string explain(Result result, Backend backend) const;

  /// One line, without the arrays.
  [[nodiscard]] std::string summary(Operation operation) const;

  /// All that is needed to repeat the call, for a failure's message.
  [[nodiscard]] std::string describe(Result result) const;
};

/// Runs one of the three operations.
void invoke(Operation operation, const ConstView& x, const View& out, const Options& options,
            const Target& target);

/// Runs its gradient.
void invoke_gradient(Operation operation, const Gradient& gradient, const Options& options,
                     const Target& target);

}  // namespace softly::test
