// What lengths, causal and window exclude is not read: here it lies in pages that fault.
#include <cstring>

#include "harness/conformance.hpp"
#include "harness/pages.hpp"

namespace softly::test {
namespace {

constexpr int64_t kRows = 19;

/// Of each row, `kept` elements are readable, and `excluded` more lie before or after them.
struct Cut {
  int64_t kept;
  int64_t excluded;
  bool at_start;  // whether those that are excluded come first
  bool strided;   // the rows lie side by side; otherwise they are one row, broadcast

  [[nodiscard]] int64_t length() const { return kept + excluded; }
};

class FencedArray {
 public:
  FencedArray(Backend backend, const Cut& cut, Dtype dtype, int bytes, int filler)
      : step_(bytes * (cut.strided ? kRows : 1)),
        memory_(backend, cut.kept * step_),
        view_(cut.at_start ? memory_.bytes().data() - cut.excluded * step_
                           : memory_.bytes().last(cut.kept * step_).data(),
              dtype, {kRows, cut.length()}, cut.strided ? Shape{1, kRows} : Shape{0, 1}) {
    std::memset(memory_.bytes().data(), filler, memory_.bytes().size());
  }

  operator const ConstView&() const { return view_; }

 private:
  int64_t step_;
  Pages memory_;
  ConstView view_;
};

class UnreadOptions : public OnBackend {
 protected:
  /// Every value is 0, so the kept elements share the weight evenly, and every gradient but logsumexp's is 0.
  static void run_all(const Cut& cut, Options options) {
    const int bytes = format_of(dtype()).bytes;
    const FencedArray fenced_zeros(backend(), cut, dtype(), bytes, 0);
    const FencedArray fenced_flags(backend(), cut, Dtype::boolean, 1, 1);
    const ConstView& zeros = fenced_zeros;
    const int64_t size = kRows * cut.length() * bytes;
    const Pages memory(backend(), size);
    const View out(memory.as<void>(), dtype(), {kRows, cut.length()});
    const Pages upstream(backend(), sizeof(double));
    *upstream.as<double>() = 1;
    const Target target = target_of(backend());
    for (const bool streams : {false, true}) {
      if (streams) {
        options.bias = zeros;
        options.where = static_cast<const ConstView&>(fenced_flags);
        options.softcap = 5;
      }
      softmax_gradient({.x = zeros, .out = zeros, .out_gradient = zeros, .x_gradient = out}, options, target);
      log_softmax_gradient({.x = zeros, .out = zeros, .out_gradient = zeros, .x_gradient = out}, options,
                           target);
      logsumexp(zeros, View(memory.as<void>(), dtype(), {kRows}), options, target);
      log_softmax(zeros, out, options, target);
      logsumexp_gradient(
          {.x = zeros, .out_gradient = view(upstream.as<double>(), {kRows}, {0}), .x_gradient = out}, options,
          target);
      softmax(zeros, out, options, target);
      Bits last_kept = 0;
      copy(backend(), &last_kept, &memory.bytes()[size - (cut.at_start ? 1 : cut.excluded + 1) * bytes],
           bytes);
      EXPECT_NEAR(decode(dtype(), last_kept) * double(cut.kept), 1, 0.01);
    }
  }
};

TEST_P(UnreadOptions, WhatLengthsCausalAndWindowExcludeIsNeverRead) {
  for (const bool strided : {false, true}) {
    for (const int64_t kept : {1, 5, 16, 37, 200, 4099, 70001}) {
      if (strided && kept > 4099) continue;
      for (const int64_t excluded : {3, 301}) {
        if (kept > 4099 && excluded == 3) continue;
        SCOPED_TRACE(testing::Message() << kept << " kept, " << excluded << " excluded, strided " << strided);
        const Pages pages(backend(), kRows * sizeof(int64_t));
        auto* const starts = pages.as<int64_t>();
        const auto diagonal_at = [&](int64_t diagonal) {
          for (int64_t query = 0; query < kRows; ++query) starts[query] = diagonal - query;
          return ConstView(view(starts, {kRows}));
        };
        run_all({kept, excluded, false, strided}, {.lengths = kept});
        if (kept > 4099) continue;
        run_all({kept, excluded, false, strided}, {.causal = true, .query_start = diagonal_at(kept - 1)});
        if (backend() == Backend::cuda) continue;  // it refuses an array that starts beyond its reach
        run_all({kept, excluded, true, strided},
                {.window = kept, .query_start = diagonal_at(kept + excluded - 1)});
      }
    }
  }
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(UnreadOptions, settings);

}  // namespace
}  // namespace softly::test
