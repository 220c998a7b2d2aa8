// Makes the results of sampling, and hands the call to the C interface.
#include "sample.hpp"

#include <algorithm>
#include <string_view>

#include "arguments.hpp"
#include "sampling.hpp"

namespace softly::python {
namespace {

constexpr Access kReadLogits{Access::read_as_typed,
                             {bits_of(Dtype::f16, Dtype::bf16, Dtype::f32), "float16, bfloat16 or float32"}};
constexpr Access kWriteTokens{Access::write, kCounts};

void check_sampled(softly_status status) { check(status, {{"tokens ", "out "}}); }

/// What both calls have: the logits, the settings and the tokens.
class Draw {
 public:
  Draw(nb::handle logits, nb::handle out, const nb::dict& settings)
      : framework_(framework_of(logits)),
        logits_(borrow_logits(logits)),
        out_(out),
        tokens_(out.is_none() ? allocate(Dtype::i64)
                              : borrow_beside(framework_, logits_, "out", out, kWriteTokens, "logits")),
        sampling_(framework_, logits_, settings) {}

  [[nodiscard]] int64_t row_length() const { return logits_.rank == 0 ? 1 : logits_.shape[logits_.rank - 1]; }

  /// A row-major array with one element for each row, or else `columns` of them along a last axis.
  [[nodiscard]] Array allocate(Dtype dtype, std::optional<int64_t> columns = std::nullopt) const {
    Format format{.dtype = dtype, .rank = std::max(logits_.rank - 1, 0), .shape = logits_.shape};
    if (columns) format.shape[format.rank++] = *columns;
    return framework_.allocate(logits_, format.dense());
  }

  [[nodiscard]] Array allocate_like_logits(Dtype dtype) const {
    return logits_.rank == 0 ? allocate(dtype) : allocate(dtype, row_length());
  }

  /// Writes the tokens, and the details if there are any. Gives the tokens as the caller gets them.
  [[nodiscard]] nb::object run(const softly_details* details) const {
    const softly_array logits = logits_.c_array();
    const softly_array tokens = tokens_.c_array();
    const softly_sampling* sampling = &sampling_.c_sampling();
    launch_on(framework_, logits_.device, logits_.count(), [&](const softly_target& target) {
      check_sampled(details ? softly_sample_details(&logits, &tokens, details, sampling, &target)
                            : softly_sample(&logits, &tokens, sampling, &target));
    });
    if (out_.is_none()) return deliver(tokens_);
    framework_.mark_written(tokens_);
    return nb::borrow(out_);
  }

  [[nodiscard]] nb::object deliver(const Array& result) const { return framework_.deliver(result); }

 private:
  [[nodiscard]] Array borrow_logits(nb::handle logits) const {
    if (framework_.is_tracing()) {
      fail(SOFTLY_BAD_TYPE, "logits is being traced, and the trace would hold no draw; sample outside it");
    }
    return framework_.borrow("logits", logits, kReadLogits);
  }

  const Framework& framework_;
  Array logits_;
  nb::handle out_;
  Array tokens_;
  Sampling sampling_;
};

int64_t parse_top_n(nb::handle top_n, int64_t row_length) {
  const int64_t count = parse_count("top_n", top_n, "an integer");
  const int64_t most = std::min<int64_t>(SOFTLY_MAX_TOP_N, row_length);
  if (count >= 0 && count <= most) return count;
  fail(SOFTLY_BAD_VALUE, "top_n is ", count, "; for rows of ", row_length, " it must be from 0 to ", most);
}

/// A detail's array, and the view of it that softly_details points to.
struct Detail {
  Array array;
  softly_array view = array.c_array();
};

}  // namespace

nb::object sample(nb::handle logits, nb::handle out, const nb::dict& settings) {
  return Draw(logits, out, settings).run(nullptr);
}

nb::tuple sample_details(nb::handle logits, nb::handle out, nb::handle top_n, nb::handle probs,
                         nb::handle logprobs, const nb::dict& settings) {
  const Draw draw(logits, out, settings);
  const int64_t top_count = parse_top_n(top_n, draw.row_length());
  const bool wants_probs = parse_flag("probs", probs);
  softly_details details;
  check(softly_default_details(&details, sizeof details));
  details.logprobs = parse_logprobs(logprobs);

  const Detail logprob{draw.allocate(Dtype::f32)};
  const Detail rank{draw.allocate(Dtype::i64)};
  const Detail top_tokens{draw.allocate(Dtype::i64, top_count)};
  const Detail top_logprobs{draw.allocate(Dtype::f32, top_count)};
  const Detail distribution{wants_probs ? draw.allocate_like_logits(Dtype::f32) : Array{}};
  details.logprob = &logprob.view;
  details.rank = &rank.view;
  if (top_count > 0) {
    details.top_tokens = &top_tokens.view;
    details.top_logprobs = &top_logprobs.view;
  }
  if (wants_probs) details.probs = &distribution.view;

  const nb::object tokens = draw.run(&details);
  return nb::make_tuple(tokens, draw.deliver(logprob.array), draw.deliver(rank.array),
                        draw.deliver(top_tokens.array), draw.deliver(top_logprobs.array),
                        wants_probs ? draw.deliver(distribution.array) : nb::none());
}

}  // namespace softly::python
