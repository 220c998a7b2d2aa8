// Parses the options and borrows their arrays. The library checks shapes and combinations.
#include "options.hpp"

#include <algorithm>
#include <limits>

namespace softly::python {
namespace {

enum Place : uint8_t {
  kScale,
  kSoftcap,
  kBias,
  kBiasScale,
  kWhere,
  kLengths,
  kCausal,
  kWindow,
  kQueryStart,
  kSink,
  kPlaceCount
};

/// In C, the ends of the range stand for none.
int64_t parse_position(const char* name, nb::handle value) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max() - 1;
  return std::clamp(parse_count(name, value, "an integer, an array of them, or None"), -kMost, kMost);
}

}  // namespace

Options::Options(const Framework& framework, const Array& x, nb::handle axis, nb::handle empty,
                 const nb::tuple& logit_options)
    : Borrower(framework, x, "x"), axes_(parse_axes(axis, x.rank)) {
  if (logit_options.size() != kPlaceCount) {
    fail(SOFTLY_BAD_VALUE, "options has ", logit_options.size(), " items; it must have ", int{kPlaceCount});
  }
  const auto at = [&](Place place) -> nb::handle { return logit_options[size_t{place}]; };
  const auto given = [&](Place place) { return !at(place).is_none(); };

  check(softly_default_options(&options_, sizeof options_));
  options_.axes = axes_.listed.data();
  options_.axis_count = axes_.count;
  options_.empty = parse_empty(empty);
  options_.scale = real_per_row("scale", at(kScale));
  if (given(kSoftcap)) options_.softcap = positive("softcap", parse_real("softcap", at(kSoftcap)));
  options_.bias = borrow("bias", at(kBias), Access::read_reals);
  options_.bias_scale = real_per_row("bias_scale", at(kBiasScale));
  options_.where = borrow("where", at(kWhere), Access::read_flags);
  if (given(kLengths)) options_.lengths = count_per_row("lengths", at(kLengths), parse_position);
  options_.causal = parse_flag("causal", at(kCausal)) ? 1 : 0;
  if (given(kWindow)) {
    options_.window = positive("window", parse_count("window", at(kWindow), "an integer or None"));
  }
  if (given(kQueryStart))
    options_.query_start = count_per_row("query_start", at(kQueryStart), parse_position);
  if (given(kSink)) options_.sink = real_per_row("sink", at(kSink));
}

}  // namespace softly::python
