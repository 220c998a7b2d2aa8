// A row's result depends on its values alone. The checker compares the slots of every batch besides.
#include <future>

#include "harness/conformance.hpp"

namespace softly::test {
namespace {

TEST_P(Conformance, BitsAreTheSameRunAfterRun) {
  for (const Geometry geometry : strategies()) {
    check_same_bits(std::vector(geometry.size() > 1 << 14 ? 2 : 8, geometry.call(dtype())));
  }
  check_same_bits(std::vector(20, Call{dtype(), {8, 256}}), {Row(256, 200)});
  check_same_bits(std::vector(20, Call{dtype(), {8, 32}}), {Row(32, 100)});
}

TEST_P(Conformance, BitsDoNotDependOnTheBatchOrTheSlot) {
  for (const Geometry geometry : strategies()) {
    const int64_t many = std::max<int64_t>(3, (1 << 17) / geometry.size()) * geometry.inner;
    check_same_bits({geometry.call(dtype(), many), geometry.call(dtype(), 1), geometry.call(dtype())});
  }
  check_same_bits({{dtype(), {50257}}, {dtype(), {8, 50257}}}, {random_row(50257, 1)});
}

/// Such as those for using more threads, or for storing past the cache.
TEST_P(ConformanceOnce, BitsAreTheSameAroundEachThresholdOfTheBatchSize) {
  for (const auto& kind : {std::pair{Dtype::f32, Geometry{10}},
                           {Dtype::f32, {1031}},
                           {Dtype::bf16, {4099}},
                           {Dtype::f64, {21, 49}}}) {
    const Dtype type = kind.first;
    if (!takes(type)) continue;
    const Geometry geometry = kind.second;
    const auto batch = [&](int64_t outer) { return geometry.call(type, outer * geometry.inner); };
    const int64_t most = (64 << 20) / format_of(type).bytes / geometry.size();
    std::vector<Call> calls{batch(67), batch((1 << 21) / geometry.size())};
    for (const int64_t outer : find_changes(backend(), batch, most)) {
      calls.push_back(batch(outer - 1));
      calls.push_back(batch(outer));
      calls.back().out.offset = 1;
    }
    check_same_bits(calls);
  }
}

TEST_P(Conformance, BitsDoNotDependOnAlignment) {
  const int64_t lanes = 16 / format_of(dtype()).bytes;
  for (const Geometry geometry : strategies()) {
    const Call aligned = geometry.call(dtype(), geometry.size() > 1 << 12 ? 1 : 3);
    std::vector<Call> calls;
    const auto add = [&](int64_t x_offset, int64_t out_offset) {
      calls.push_back(aligned);
      calls.back().x.offset = x_offset;
      calls.back().out.offset = out_offset;
    };
    for (int64_t x = 0; x < lanes; ++x) {
      // Every pair within 16 bytes; for long rows, each misalignment of either array once.
      for (int64_t out = 0; out < lanes; ++out) {
        if (geometry.size() <= 1 << 14 || out == 3 * x % lanes) add(x, out);
      }
    }
    add(lanes, 3 * lanes - 1);
    add(3 * lanes + 1, 2 * lanes);
    check_same_bits(calls);
  }
}

TEST_P(Conformance, BitsAreTheSameInPlace) {
  for (const Geometry geometry : layouts()) {
    check_same_bits(variants(geometry.call(dtype()), [](Call& call) {
      call.in_place = true;
      call.x.offset = call.row_length() % 4;
    }));
  }
}

TEST_P(Conformance, BitsAreTheSameForPaddedRows) {
  for (const Geometry geometry : strategies()) {
    check_same_bits(variants(
        geometry.call(dtype()), [](Call& call) { call.x.padding = 47; },
        [](Call& call) { call.x.padding = call.out.padding = 16 - call.shape.back() % 8; },
        [](Call& call) {
          call.x.padding = 1;
          call.in_place = true;
        }));
  }
}

TEST_P(Conformance, BitsDoNotDependOnTheOutputsLayout) {
  for (const Geometry geometry : strategies()) {
    check_same_bits(variants(
        geometry.call(dtype()), [](Call& call) { call.out.padding = 3; },
        [](Call& call) { call.out.steps = Shape(call.rank(), -1); },
        [](Call& call) { call.out.order = call.rank() == 2 ? std::vector{1, 0} : std::vector{2, 0, 1}; }));
  }
}

TEST_P(Conformance, BitsDoNotDependOnTheThreadCount) {
  std::vector<Geometry> geometries{{300007}, {70001, 3}};
  if (backend() == Backend::cpu) std::ranges::copy(strategies(), std::back_inserter(geometries));
  for (const Geometry geometry : geometries) {
    Call call = geometry.call(dtype(), std::max<int64_t>(1, (1 << 17) / geometry.length));
    call.threads = 1;
    check_same_bits(
        variants(call, [](Call& other) { other.threads = 2; }, [](Call& other) { other.threads = 7; }));
  }
}

TEST_P(ConformanceOnce, ManyThreadsMayCallAtOnce) {
  const auto work = [backend = backend(), geometries = strategies()](Dtype type) {
    Checker checker(backend);
    for (const Geometry geometry : geometries) {
      const std::vector calls(2, geometry.call(type));
      const std::vector<std::string> faults = checker.faults(calls, random_rows(calls[0]));
      if (!faults.empty()) return faults.front();
    }
    return std::string();
  };
  std::vector<std::future<std::string>> threads;
  for (const Dtype type : {Dtype::f32, Dtype::f32, Dtype::f32, Dtype::bf16, Dtype::f16, Dtype::f64}) {
    if (takes(type)) threads.push_back(std::async(std::launch::async, work, type));
  }
  for (auto& thread : threads) {
    const std::string fault = thread.get();
    EXPECT_TRUE(fault.empty()) << fault;
  }
}

}  // namespace
}  // namespace softly::test
