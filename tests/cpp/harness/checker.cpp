#include "harness/checker.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "harness/fault.hpp"
#include "harness/reference.hpp"

namespace softly::test {
namespace {

constexpr Bits kUnknown = ~Bits{0};  // a NaN, but not the one that stands for all NaNs in a table

/// Where an element is: in memory, and in the batch. Rows and positions count in row-major order.
struct Place {
  int64_t offset = 0;
  int64_t row = 0;
  int64_t position = 0;

  [[nodiscard]] Place after(int64_t count, const Place& step) const {
    return {offset + count * step.offset, row + count * step.row, position + count * step.position};
  }
};

/// The elements of x, or of an output at x's rank. The rows that x broadcasts count as one.
class Walk {
 public:
  Walk(const Call& call, const Shape& shape, const Arrangement& arrangement)
      : shape_(shape), steps_(shape.size()) {
    const Shape strides = arrangement.strides(shape);
    for (int axis = call.rank() - 1; axis >= 0; --axis) {
      steps_[axis].offset = strides[axis];
      if (call.in_row(axis)) {
        steps_[axis].position = std::exchange(length_, length_ * shape[axis]);
      } else if (!call.x.broadcasts(axis)) {
        steps_[axis].row = std::exchange(rows_, rows_ * shape[axis]);
      }
    }
    if (shape.empty()) {
      shape_ = {1};
      steps_ = {{}};
    }
  }

  [[nodiscard]] int64_t length() const { return length_; }

  /// Calls visit(place, slot), where `slot` is the element's index in a table of `distinct` rows.
  template <class Visit>
  void each(int64_t distinct, Visit visit) const {
    const std::vector<int32_t> picks = pick_rows(rows_, distinct);
    const int64_t extent = shape_.back();
    const int64_t length = length_;
    const Place step = steps_.back();
    for (int64_t run = 0, runs = count_of(shape_) / std::max<int64_t>(extent, 1); run < runs; ++run) {
      Place place = start_of(run);
      for (int64_t i = 0; i < extent; ++i, place = place.after(1, step)) {
        visit(place, picks[place.row] * length + place.position);
      }
    }
  }

 private:
  [[nodiscard]] Place start_of(int64_t run) const {
    Place place;
    for (int axis = int(shape_.size()) - 2; axis >= 0; run /= shape_[axis--]) {
      place = place.after(run % shape_[axis], steps_[axis]);
    }
    return place;
  }

  Shape shape_;
  std::vector<Place> steps_;
  int64_t rows_ = 1;
  int64_t length_ = 1;
};

/// The references of a batch's distinct rows, in the precision that their type needs.
class Verifier {
 public:
  Verifier(const Call& call, const Rows& rows) : rows_(rows) {
    for (const Row& row : rows) {
      if (call.dtype == Dtype::f64) {
        precise_.emplace_back(row, call.dtype, call.options);
      } else {
        quick_.emplace_back(row, call.dtype, call.options);
      }
    }
  }

  void verify(std::span<const Bits> table, Result result) const {
    const size_t length = table.size() / rows_.size();
    with_type(result.dtype, [&]<Dtype kType> {
      for (size_t row = 0; row < rows_.size(); ++row) {
        if constexpr (kType == Dtype::f64) {
          verify_row<kType>(precise_[row], result.operation, row, table.subspan(row * length, length));
        } else {
          verify_row<kType>(quick_[row], result.operation, row, table.subspan(row * length, length));
        }
      }
    });
  }

 private:
  template <Dtype kType, class Real>
  void verify_row(const Reference<Real>& reference, Operation operation, size_t row,
                  std::span<const Bits> got) const {
    int64_t count = 0;
    int64_t first = 0;
    int64_t last = 0;
    for (int64_t j = 0; j < std::ssize(got); ++j) {
      if (got[j] == kUnknown || reference.expected(operation, j).accepts(kType, decode(kType, got[j])))
        continue;
      if (count++ == 0) first = j;
      last = j;
    }
    if (count == 0) return;
    const Expected<Real> expected = reference.expected(operation, first);
    fault("row ", row, ", position ", first, " (x about ", rows_[row].empty() ? kNan : rows_[row][first],
          "): got ", value_text(kType, got[first]), ", expected ", expected.value, " +- ", expected.tolerance,
          "; ", count, " of the row's ", got.size(), " are wrong, the last at ", last);
  }

  const Rows& rows_;
  std::vector<Reference<double>> quick_;
  std::vector<Reference<long double>> precise_;
};

std::string plan_text(const Call& call, Result result, Backend backend) {
  try {
    return call.explain(result, backend);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::vector<std::string> Checker::faults(std::span<const Call> calls, const Rows& rows) {
  const Call& first = calls.front();
  Table input;
  input.reserve(rows.size() * first.row_length());
  for (const Row& row : rows) {
    if (std::ssize(row) != first.row_length()) throw std::logic_error("the rows do not fit the call");
    with_type(first.dtype, [&]<Dtype kType> {
      for (const double value : row) input.push_back(encode(kType, value));
    });
  }
  const Verifier verifier(first, rows);

  const std::vector<Result> results = results_of(first.dtype);
  std::vector<Table> known(results.size());
  std::vector<std::string> found(results.size());
  for (const Call& call : calls) {
    bool staged = false;
    for (size_t r = 0; r < results.size(); ++r) {
      if (!found[r].empty()) continue;
      try {
        if (!std::exchange(staged, false)) stage_input(call, input);
        run(call, results[r]);
        collect(call, results[r], std::ssize(rows), known[r]);
        if (&call == &first) verifier.verify(known[r], results[r]);
        staged = !call.runs_in_place(results[r]);
      } catch (const std::runtime_error& error) {
        found[r] = core::text(error.what(), "\n  call: ", call.describe(results[r]),
                              "\n  plan: ", plan_text(call, results[r], backend_));
        if (&call == &first) continue;
        found[r] += core::text("\n  the first call: ", first.describe(results[r]),
                               "\n  plan: ", plan_text(first, results[r], backend_));
      }
    }
  }
  std::erase(found, "");
  return found;
}

void Checker::stage_input(const Call& call, const Table& input) {
  x_.lay_out(call.dtype, call.shape, call.x, kNanByte);
  const Walk walk(call, call.shape, call.x);
  with_type(call.dtype, [&]<Dtype kType> {
    auto* const elements = static_cast<Word<kType>*>(x_.image());
    const Bits* const values = input.data();
    walk.each(std::ssize(input) / std::max<int64_t>(walk.length(), 1),
              [=](const Place& place, int64_t slot) { elements[place.offset] = Word<kType>(values[slot]); });
  });
  x_.upload();
}

void Checker::run(const Call& call, Result result) {
  const bool in_place = call.runs_in_place(result);
  if (!in_place) {
    out_.lay_out(result.dtype, call.out_shape(result.operation), call.out, kPoisonByte);
    out_.upload();
  }
  StagedArray& out = in_place ? x_ : out_;
  if (call.threads > 0) set_num_threads(call.threads);
  library_(result.operation, call.x_view(x_.data()), call.out_view(result, out.data()), call.options,
           target_of(backend_));
  if (call.threads > 0) set_num_threads(0);
  out.download();
  if (in_place) return;
  if (const auto byte = x_.first_change())
    fault("the input's memory changed, at byte ", *byte, " from its data");
}

/// Moves the output's elements into `known`, or compares them with what is there. Only filler may remain.
void Checker::collect(const Call& call, Result result, int64_t distinct, Table& known) {
  StagedArray& out = call.runs_in_place(result) ? x_ : out_;
  const Walk walk(call, call.out_shape(result.operation), call.out_arrangement(result));
  known.resize(distinct * walk.length(), kUnknown);
  with_type(result.dtype, [&]<Dtype kType> {
    Word<kType> filler = 0;
    std::memset(&filler, int(out.filler()), sizeof filler);
    auto* const elements = static_cast<Word<kType>*>(out.image());
    Bits* const table = known.data();
    walk.each(distinct, [=, length = walk.length()](const Place& place, int64_t slot) {
      Bits bits = std::exchange(elements[place.offset], filler);
      if (format_of(kType).is_nan(bits)) bits = encode(kType, kNan);  // a NaN's sign and payload mean nothing
      if (table[slot] == bits) return;
      if (table[slot] != kUnknown) {
        fault("row ", int64_t{place.row}, ", position ", int64_t{place.position}, ": got ",
              value_text(kType, bits), ", expected the bits that row ", slot / length,
              " gave for the same values, ", value_text(kType, table[slot]));
      }
      table[slot] = bits;
    });
  });
  if (const auto byte = out.first_stray()) {
    fault("a byte outside the output's elements was written, at byte ", *byte, " from its data");
  }
}

}  // namespace softly::test
