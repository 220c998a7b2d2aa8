// The fixture that runs the sampler on every back end that has one, and the rows that its tests share.
#pragma once

#include "harness/conformance.hpp"
#include "sampling/call.hpp"

namespace softly::test {

class Sampler : public OnBackend {
 protected:
  // Each fails the test if an input changes, or a byte beside the outputs' elements.
  static std::vector<int64_t> tokens(const SampleCall& call);
  static Samples details(const SampleCall& call);

  /// The tokens, and then each request's count.
  static std::vector<int64_t> verified(const SampleCall& call, const Drafts& drafts, Backend on = backend());

  /// Holds both to the reference: ids, ranks and the kept set exactly, and the rest within the error bounds.
  static void check(const SampleCall& call);
};

enum class Spread : uint8_t {
  normal,   // 3 * N(0, 1)
  peaked,   // a few tokens hold nearly all the weight
  flat,     // within a few hundredths of 0
  equal,    // zeros of both signs
  tied,     // a handful of values
  rising,   // sorted
  falling,  // sorted the other way
  masked,   // mostly -inf
  wide,     // most weights are 0
};

constexpr Spread kSpreads[] = {Spread::normal, Spread::peaked,  Spread::flat,   Spread::equal, Spread::tied,
                               Spread::rising, Spread::falling, Spread::masked, Spread::wide};

/// The same on every platform.
Row spread_row(Spread spread, int64_t length, uint64_t seed = 0);

/// Logits of `shape` whose rows go through `spreads` in turn.
Values spread_logits(const Shape& shape, const std::vector<Spread>& spreads, Dtype dtype = Dtype::f32);

/// `rows` copies of a row, which share one place in memory.
Values repeated(const Row& row, int64_t rows);

}  // namespace softly::test
