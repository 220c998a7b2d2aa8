// Checks each of softmax's options, and lines its array up with the rows.
#include "core/softmax/options.hpp"

#include <cmath>
#include <limits>

#include "core/error.hpp"

namespace softly::core {
namespace {

constexpr int64_t kDefaultQueryStart = std::numeric_limits<int64_t>::min();

double check_finite(const char* name, double value) {
  if (!std::isfinite(value)) fail(SOFTLY_BAD_VALUE, name, " is ", value, "; it must be finite");
  return value;
}

bool gives_lengths(const softly_options& options) {
  return options.lengths.array || options.lengths.value != Settings::kAnyLength;
}

}  // namespace

template <class PerRow, class Number>
Number CheckedOptions::take_per_row(Operand operand, const char* name, const PerRow& given, Number neutral,
                                    const Rows& rows) {
  if (!given.array) return given.value;
  lined_up_.give(operand) = rows.check_per_row(
      arrays_.read(name, given.array, std::is_integral_v<Number> ? Holds::counts : Holds::reals));
  return neutral;
}

CheckedOptions::CheckedOptions(Operation operation, const softly_options& options, const Rows& rows,
                               Arrays& arrays)
    : arrays_(arrays) {
  settings_.operation = operation;
  take_logit_options(options, rows);
  take_exclusions(options, rows);
  const bool masks = options.bias || options.where || gives_lengths(options) || settings_.causal;
  settings_.empty_is_zero = check_empty_is_zero(options.empty, masks);
}

void CheckedOptions::take_logit_options(const softly_options& options, const Rows& rows) {
  settings_.scale = check_finite("scale", take_per_row(kScale, "scale", options.scale, 1.0, rows));
  settings_.softcap = check_finite("softcap", options.softcap);
  if (options.softcap < 0) fail(SOFTLY_BAD_VALUE, "softcap is ", options.softcap, "; it must be positive");
  if (options.bias) {
    lined_up_.give(kBias) = rows.check_broadcast(arrays_.read("bias", options.bias));
  } else if (options.bias_scale.array || options.bias_scale.value != 1) {
    fail(SOFTLY_BAD_VALUE, "bias_scale is given without a bias; give both or neither");
  }
  settings_.bias_scale =
      check_finite("bias_scale", take_per_row(kBiasScale, "bias_scale", options.bias_scale, 1.0, rows));
  settings_.sink = take_per_row(kSink, "sink", options.sink, Settings::kNoSink, rows);
}

void CheckedOptions::take_exclusions(const softly_options& options, const Rows& rows) {
  if (options.where)
    lined_up_.give(kWhere) = rows.check_broadcast(arrays_.read("where", options.where, Holds::flags));
  if (gives_lengths(options) && rows.axes.count() > 1) {
    fail(SOFTLY_BAD_VALUE, "lengths is given for rows that span ", rows.axes.count(),
         " axes; it needs rows along one");
  }
  settings_.lengths = take_per_row(kLengths, "lengths", options.lengths, Settings::kAnyLength, rows);

  if (options.causal != 0 && options.causal != 1)
    fail(SOFTLY_BAD_VALUE, "causal is ", options.causal, "; it must be 0 or 1");
  if (options.window < 0) fail(SOFTLY_BAD_VALUE, "window is ", options.window, "; it must be at least 1");
  take_diagonal(options, rows);
}

void CheckedOptions::take_diagonal(const softly_options& options, const Rows& rows) {
  const bool gives_start = options.query_start.array || options.query_start.value != kDefaultQueryStart;
  if (options.causal == 0 && options.window == 0) {
    if (gives_start)
      fail(SOFTLY_BAD_VALUE, "query_start is given without causal or window; it only moves their diagonal");
    return;
  }
  const char* const name = options.window > 0 ? "window" : "causal";
  const int rank = rows.x.rank;
  if (rank < 2 || rows.axes != Axes().set(rank - 1)) {
    fail(SOFTLY_BAD_VALUE, name, " is given for ", rows.x.named_shape(),
         rank < 2 ? "" : " along another axis",
         "; it needs [..., queries, keys] with rows along the last axis");
  }
  if (!gives_start && gives_lengths(options)) {
    fail(SOFTLY_BAD_VALUE, name,
         " is given with lengths but no query_start; give 0 for a padded batch, or lengths - queries for a "
         "padded cache");
  }
  settings_.causal = true;
  settings_.window = options.window;
  settings_.query_start =
      gives_start ? take_per_row(kQueryStart, "query_start", options.query_start, int64_t{0}, rows)
                  : rows.x.extents[rank - 1] - rows.x.extents[rank - 2];
  Layout& query = lined_up_.give(kQuery) = {"the queries", nullptr, kAbsent, false, rank, 0, {}, {}};
  query.strides[rank - 2] = 1;
}

}  // namespace softly::core
