#include "segments/fixture.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "harness/gradient_reference.hpp"
#include "losses/fixture.hpp"

namespace softly::test {
namespace {

/// Random values depend on a row's length and head alone, so a segment has the same ones in any company.
Rows inputs_of(const SegmentCall& call, Dtype dtype, bool upstream, bool one_each = false) {
  Rows rows;
  for (const int64_t length : call.lengths) {
    for (int64_t head = 0; head < count_of(call.heads); ++head) {
      Row row = upstream || call.rows.empty() ? random_row(length + 1, 2 * head + length + int{upstream})
                                              : call.rows[rows.size()];
      row.resize(one_each ? 1 : length);
      for (double& value : row) value = decode(dtype, encode(dtype, value));
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

/// Between rows, and an array in which `index` names each item's segment.
class Scatter {
 public:
  Scatter(const Shape& lengths, const Shape& heads, bool shuffled)
      : shape{0}, heads_(count_of(heads)), segments_(std::ssize(lengths)) {
    for (int64_t segment = 0; segment < segments_; ++segment)
      index.insert(index.end(), lengths[segment], double(segment));
    if (shuffled) std::ranges::shuffle(index, std::mt19937(1));
    shape[0] = std::ssize(index);
    shape.insert(shape.end(), heads.begin(), heads.end());
  }

  [[nodiscard]] Row flat(const Rows& rows) const {
    Row values;
    Shape next(segments_);
    for (const double id : index) {
      const auto segment = int64_t(id);
      for (int64_t head = 0; head < heads_; ++head)
        values.push_back(rows[segment * heads_ + head][next[segment]]);
      ++next[segment];
    }
    return values;
  }

  void append(const Row& values, Rows& rows) const {
    for (int64_t i = 0; i < std::ssize(values); ++i)
      rows[int64_t(index[i / heads_]) * heads_ + i % heads_].push_back(values[i]);
  }

  Row index;
  Shape shape;

 private:
  int64_t heads_;
  int64_t segments_;
};

void check_row(Operation operation, Dtype dtype, const Row& x, const Row& dy, const Row& got) {
  if (x.empty()) {
    ASSERT_EQ(got, operation == Operation::logsumexp ? Row{-kInf} : Row{});
    return;
  }
  const Row y(got.begin(), got.end() - std::ssize(x));
  const Reference<> reference(x, dtype, {});
  for (int64_t j = 0; j < std::ssize(y); ++j)
    ASSERT_TRUE(reference.expected(operation, j).accepts(dtype, y[j])) << "result " << j << " is " << y[j];
  const RowInput input{.dtype = dtype, .x = x};
  const GradientReference<> gradients(operation, input, reference, y, dy);
  for (size_t j = 0; j < x.size(); ++j) {
    ASSERT_TRUE(gradients.of_x(j, gradients.of_logit(j)).accepts(dtype, got[y.size() + j]))
        << "gradient " << j << " is " << got[y.size() + j];
  }
}

}  // namespace

Rows Segmented::results(const SegmentCall& call, Operation operation) {
  set_num_threads(call.threads);
  const bool reduces = operation == Operation::logsumexp;
  const Target target = target_of(backend());
  const Scatter items(call.lengths, call.heads, call.shuffled);
  const Scatter outputs = reduces ? Scatter(Shape(call.lengths.size(), 1), call.heads, false) : items;

  Row starts{0};
  for (const int64_t length : call.lengths) starts.push_back(starts.back() + double(length));
  Operand offsets(backend(), call.id_type, {std::ssize(starts)},
                  Arrangement{.steps = {call.shuffled ? 2 : 1}});
  const Operand order(backend(), call.id_type, {items.shape[0]});
  Operand index(backend(), call.id_type, {items.shape[0]}, Arrangement{.steps = {call.in_place ? -2 : 1}});
  index.set(items.index);
  if (call.shuffled) {
    group_segments(index.view(), offsets.view(), order.view(), target);
  } else {
    offsets.set(starts);
  }
  Segments segments{.empty = call.empty};
  if (call.by != By::index) segments.offsets = offsets.view();
  if (call.by != By::index && call.shuffled) segments.order = order.view();
  if (call.by != By::grouping) segments.index = index.view();
  if (call.by == By::index) segments.num_segments = std::ssize(call.lengths);

  Operand x(backend(), dtype(), items.shape, call.input, kNanByte);
  Operand apart(backend(), dtype(), outputs.shape, call.output);
  Operand& y = call.in_place && !reduces ? x : apart;
  Operand dy(backend(), dtype(), outputs.shape, call.input, kNanByte);
  Operand dx_apart(backend(), dtype(), items.shape, call.output);
  Operand& dx = call.in_place && !reduces ? dy : dx_apart;
  const Rows inputs = inputs_of(call, dtype(), false);
  x.set(items.flat(inputs));
  dy.set(outputs.flat(inputs_of(call, dtype(), true, reduces)));

  const auto which = size_t(operation);
  std::array{segment_softmax, segment_log_softmax, segment_logsumexp}[which](x.view(), y.view(), segments,
                                                                             target);
  const Gradient gradient{x.view(), y.view(), dy.view(), dx.view()};
  std::array{segment_softmax_gradient, segment_log_softmax_gradient, segment_logsumexp_gradient}[which](
      gradient, segments, target);
  if (&y != &x) x.expect_unchanged();
  Rows rows(inputs.size());
  outputs.append(y.collect(), rows);
  items.append(dx.collect(), rows);
  return rows;
}

void Segmented::check(const std::vector<SegmentCall>& calls) {
  const Rows x = inputs_of(calls[0], dtype(), false);
  for (const Operation operation : {Operation::softmax, Operation::log_softmax, Operation::logsumexp}) {
    SCOPED_TRACE(testing::Message() << "operation " << int(operation) << " with " << count_of(calls[0].heads)
                                    << " heads");
    const Rows dy = inputs_of(calls[0], dtype(), true, operation == Operation::logsumexp);
    const Rows first = results(calls[0], operation);
    for (size_t row = 0; row < x.size() && !HasFailure(); ++row) {
      check_row(operation, dtype(), x[row], dy[row], first[row]);
      if (HasFailure()) ADD_FAILURE() << "in row " << row << ", of length " << x[row].size();
    }
    for (size_t variant = 1; variant < calls.size() && !HasFailure(); ++variant) {
      const Rows other = results(calls[variant], operation);
      for (size_t row = 0; row < x.size(); ++row)
        ASSERT_TRUE(same_values(other[row], first[row])) << "row " << row << " of variant " << variant;
    }
  }
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(Segmented, settings);

}  // namespace softly::test
