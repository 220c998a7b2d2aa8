// The fixture that runs the losses on every back end that has them, and the calls that its tests share.
#pragma once

#include "harness/conformance.hpp"
#include "losses/call.hpp"

namespace softly::test {

class Losses : public OnBackend {
 protected:
  /// Random rows with an id each, of which every fifth is ignored.
  static LossCall loss_of(int64_t rows, int64_t length);
  static LossCall loss_of(Rows rows, std::vector<int64_t> ids);

  /// The same for token_stats, with `ids` in each row and a gradient for each result.
  static LossCall stats_of(int64_t rows, int64_t length, int64_t ids = 1);

  /// `call` with all the options that it has, at once.
  static LossCall with_options(LossCall call);

  /// Both sides of each length at which a back end changes its way for short rows.
  static Shape lengths();

  static LossValues values(const LossCall& call) { return run(call, backend()); }

  /// Holds the first call to the reference, and the others to the first's bits.
  static void check(const std::vector<LossCall>& calls);
  static void check(const LossCall& call) { check(std::vector{call}); }
};

/// Values that the 16-bit types hold too.
Row random_factors(int64_t count, uint64_t seed);

/// All NaNs are alike, and so are the zeros.
testing::AssertionResult same_values(const Row& a, const Row& b);

}  // namespace softly::test
