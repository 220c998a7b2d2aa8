// Offsets, row counts and lengths that do not fit 32 bits. The arrays are never whole on the host.
#include <algorithm>

#include "cpu/backend.hpp"
#include "harness/conformance.hpp"
#include "harness/gradient_reference.hpp"

namespace softly::test {
namespace {

constexpr int64_t k2To31 = int64_t{1} << 31;
constexpr int64_t k2To32 = int64_t{1} << 32;

/// 16-bit elements in a back end's memory.
class Buffer {
 public:
  Buffer(Backend backend, Dtype dtype, int64_t count)
      : backend_(backend), dtype_(dtype), count_(count), memory_(backend, count * sizeof(uint16_t)) {}

  [[nodiscard]] uint16_t* at(int64_t index) const {
    return reinterpret_cast<uint16_t*>(memory_.bytes().data()) + index;
  }

  void write(int64_t index, const Row& values) const {
    std::vector<uint16_t> words;
    for (const double value : values) words.push_back(uint16_t(encode(dtype_, value)));
    copy(backend_, at(index), words.data(), words.size() * sizeof(uint16_t));
  }

  [[nodiscard]] Row read(int64_t index, int64_t count) const {
    std::vector<uint16_t> words(count);
    copy(backend_, words.data(), at(index), count * sizeof(uint16_t));
    Row values;
    for (const uint16_t word : words) values.push_back(decode(dtype_, word));
    return values;
  }

  void fill(const Row& pattern) const {
    write(0, pattern);
    for (int64_t done = std::ssize(pattern); done < count_; done *= 2) {
      copy(backend_, at(done), at(0), std::min(done, count_ - done) * sizeof(uint16_t));
    }
  }

  /// Checks results against `expected(index)` at both ends, and on both sides of each multiple of 2^28.
  template <class Expectation>
  void expect_samples(const Call& call, Operation operation, Expectation expected) const {
    constexpr int64_t kWindow = 4096;
    for (int64_t middle = 0; middle < count_ + (1 << 28); middle += 1 << 28) {
      const int64_t first = std::clamp<int64_t>(middle - kWindow / 2, 0, count_ - kWindow);
      ASSERT_NO_FATAL_FAILURE(expect(call, operation, first, kWindow, expected));
    }
  }

  template <class Expectation>
  void expect(const Call& call, Operation operation, int64_t first, int64_t count,
              Expectation expected) const {
    int64_t index = first;
    for (const double got : read(first, count)) {
      const Expected right = expected(index);
      ASSERT_TRUE(right.accepts(dtype_, got))
          << "offset " << index << ": got " << got << ", expected " << right.value << " +- "
          << right.tolerance << "\n  call: " << call.describe({operation, dtype_})
          << "\n  plan: " << call.explain({operation, dtype_}, backend_);
      ++index;
    }
  }

 private:
  Backend backend_;
  Dtype dtype_;
  int64_t count_;
  Allocation memory_;
};

/// Its arrays span 8 GiB, which is more than a Vulkan buffer is sure to hold.
class ConformanceSparse : public OnBackend {};

/// Rows with 2^31 elements or more between them, of which the host maps only the pages in use.
TEST_P(ConformanceSparse, HugeStridesBetweenRowsWork) {
  const Dtype type = Dtype::f16;
  const Buffer buffer(backend(), type, k2To32 + (1 << 22));
  for (const Geometry geometry : every_strategy(backend(), type)) {
    Call call = geometry.call(type, 3 * geometry.inner);
    const int64_t stride = (k2To31 / geometry.size() + 1) * geometry.size();
    if (2 * stride + geometry.size() > k2To32 + (1 << 22)) continue;
    call.in_place = true;
    call.x.steps = Shape(call.rank(), 1);
    call.x.steps[0] = stride / geometry.size();
    std::vector<Reference<>> references;
    for (int64_t outer = 0; outer < 3; ++outer) {
      const Row row = random_row(geometry.length, outer);
      references.emplace_back(row, type, call.options);
      Row side_by_side;
      for (const double value : row) side_by_side.insert(side_by_side.end(), geometry.inner, value);
      buffer.write(outer * stride, side_by_side);
    }
    const View view = call.out_view({Operation::log_softmax, type}, buffer.at(0));
    log_softmax(view, view, call.options, target_of(backend()));
    for (int64_t outer = 0; outer < 3; ++outer) {
      ASSERT_NO_FATAL_FAILURE(
          buffer.expect(call, Operation::log_softmax, outer * stride, geometry.size(), [&](int64_t i) {
            return references[outer].expected(Operation::log_softmax, i % stride / geometry.inner);
          }));
    }
  }
}

TEST_P(ConformanceSparse, HugeStridesAlongARowWork) {
  const Dtype type = Dtype::bf16;
  const Buffer buffer(backend(), type, k2To32 + (1 << 22));
  for (const Geometry geometry : {Geometry{3, 1}, {3, 64}, {513, 7}}) {
    const int64_t stride = k2To32 / (geometry.length - 1) + 8;
    const Call call{.dtype = type,
                    .shape = {geometry.length, geometry.inner},
                    .options = {.axis = 0},
                    .x = {.padding = stride - geometry.inner},
                    .in_place = true};
    const Row row = random_row(geometry.length, 1);
    for (int64_t j = 0; j < geometry.length; ++j) buffer.write(j * stride, Row(geometry.inner, row[j]));
    const View view = call.out_view({Operation::softmax, type}, buffer.at(0));
    softmax(view, view, call.options, target_of(backend()));
    const Reference reference(row, type, call.options);
    const auto expected = [&](int64_t i) { return reference.expected(Operation::softmax, i / stride); };
    for (int64_t j = 0; j < geometry.length; ++j) {
      ASSERT_NO_FATAL_FAILURE(buffer.expect(call, Operation::softmax, j * stride, geometry.inner, expected));
    }
  }
}

SOFTLY_INSTANTIATE(any, ConformanceSparse, settings(Dtype::f32));

/// These touch up to 8 GiB, so they run on one instruction set only.
class ConformanceHuge : public OnBackend {};

std::vector<Setting> huge_settings() {
  std::vector<Setting> all = settings(Dtype::bf16);
  all.erase(all.begin() + 1, all.begin() + std::ssize(cpu::instruction_sets()));
  return all;
}

TEST_P(ConformanceHuge, BatchesPast2To32ElementsAreComputedToTheirEnd) {
  const Geometry columns{4, k2To32 / 4 + 1024};
  const Buffer buffer(backend(), dtype(), columns.size());
  const Call rows = Geometry{1024}.call(dtype(), columns.size() / 1024);
  const Row row = random_row(1024, 1);
  buffer.fill(row);
  View view = rows.out_view({Operation::softmax, dtype()}, buffer.at(0));
  softmax(view, view, rows.options, target_of(backend()));
  const Reference reference(row, dtype(), {});
  buffer.expect_samples(rows, Operation::softmax,
                        [&](int64_t i) { return reference.expected(Operation::softmax, i % 1024); });

  // The memory still repeats every 1024 elements, so each of these columns holds four equal values.
  const Call strided = columns.call(dtype(), 1);
  view = strided.out_view({Operation::log_softmax, dtype()}, buffer.at(0));
  log_softmax(view, view, strided.options, target_of(backend()));
  const Expected quarter = Reference(Row(4, 0), dtype(), {}).expected(Operation::log_softmax, 0);
  buffer.expect_samples(strided, Operation::log_softmax, [&](int64_t) { return quarter; });
}

/// One array is y, its gradient and the result, so that no more memory is needed.
TEST_P(ConformanceHuge, GradientsWithOptionsPast2To32ElementsAreComputedToTheirEnd) {
  constexpr int64_t kKeys = 1024;
  constexpr int64_t kQueries = 3;
  const Call call{dtype(), {k2To32 / (kQueries * kKeys) + 5, kQueries, kKeys}, {.causal = true}};
  const Buffer buffer(backend(), dtype(), count_of(call.shape));
  Row y = random_row(kKeys, 1);
  for (double& value : y) value = std::abs(value) / 16;
  const RowInput stored = plain_row(y, dtype(), {});
  std::vector<Expected<>> expected;
  for (int64_t query = 0; query < kQueries; ++query) {
    RowInput row = stored;
    row.kept.assign(kKeys, 0);
    std::fill_n(row.kept.begin(), kKeys - kQueries + query + 1, 1);
    const Reference forward(row);
    const GradientReference reference(Operation::softmax, row, forward, stored.x, stored.x);
    for (int64_t j = 0; j < kKeys; ++j) expected.push_back(reference.of_x(j, reference.of_logit(j)));
  }
  buffer.fill(y);
  const View view = call.out_view({Operation::softmax, dtype()}, buffer.at(0));
  softmax_gradient({.out = view, .out_gradient = view, .x_gradient = view}, call.options,
                   target_of(backend()));
  buffer.expect_samples(call, Operation::softmax, [&](int64_t i) { return expected[i % expected.size()]; });
}

TEST_P(ConformanceHuge, ARowOfMoreThan2To31ElementsIsSummedToItsEnd) {
  constexpr int64_t kPeriod = 1001;
  constexpr int64_t kCopies = k2To31 / kPeriod + 1000;
  const Call call{dtype(), {kPeriod * kCopies}};
  const Buffer buffer(backend(), dtype(), call.shape[0]);
  const Row pattern = random_row(kPeriod, 1);
  buffer.fill(pattern);

  // A maximum at the very end holds all the weight.
  const Buffer total(backend(), dtype(), 1);
  buffer.write(call.shape[0] - 1, {200});
  logsumexp(call.x_view(buffer.at(0)), View(total.at(0), dtype(), {}), {}, target_of(backend()));
  total.expect(call, Operation::logsumexp, 0, 1, [](int64_t) { return Expected<>{200, 0}; });

  buffer.write(call.shape[0] - 1, {pattern.back()});
  const View view = call.out_view({Operation::softmax, dtype()}, buffer.at(0));
  softmax(view, view, {}, target_of(backend()));
  const Reference reference(pattern, dtype(), {}, kCopies);
  buffer.expect_samples(call, Operation::softmax,
                        [&](int64_t i) { return reference.expected(Operation::softmax, i % kPeriod); });
}

SOFTLY_INSTANTIATE(bf16, ConformanceHuge, huge_settings());

}  // namespace
}  // namespace softly::test
