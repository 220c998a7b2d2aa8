// Runs the operations on segments and their gradients, and holds each row to the references of softmax.
#pragma once

#include <softly/segment.hpp>

#include "harness/conformance.hpp"
#include "harness/operand.hpp"

namespace softly::test {

/// What a call is told of its segments.
enum class By : uint8_t { grouping, index, both };

struct SegmentCall {
  Shape lengths;
  Shape heads = {};
  Rows rows = {};  // for each head of each segment; random where there are none

  // What must not change the bits.
  Arrangement input = {};
  Arrangement output = {};
  Dtype id_type = Dtype::i64;
  bool shuffled = false;  // the items are interleaved, and grouped from their index
  By by = By::grouping;
  bool in_place = false;
  int threads = 1;

  Empty empty = Empty::automatic;
};

class Segmented : public OnBackend {
 protected:
  /// For each row, its results and then its gradient.
  static Rows results(const SegmentCall& call, Operation operation);

  /// Holds the first call to the references, and the others to its bits.
  static void check(const std::vector<SegmentCall>& calls);
  static void check(const SegmentCall& call) { check(std::vector{call}); }
};

}  // namespace softly::test
