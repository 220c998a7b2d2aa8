// The fixtures that run a test on every back end. A test's full name is type/Suite.Promise/back_end.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "harness/checker.hpp"
#include "harness/thresholds.hpp"

namespace softly::test {

/// Skips the calling fixture's test if the back end is unavailable, or fails it if SOFTLY_REQUIRE_GPU=1.
void require(Backend backend);

/// A checker for each back end, whose memory is reused by test after test and freed while the GPU is still
/// open.
template <class AnyChecker>
class Checkers : public testing::Environment {
 public:
  AnyChecker& of(Backend backend) { return checkers_.try_emplace(backend, backend).first->second; }
  void TearDown() override { checkers_.clear(); }

  /// Call it before main.
  static Checkers* add() { return static_cast<Checkers*>(testing::AddGlobalTestEnvironment(new Checkers)); }

 private:
  std::map<Backend, AnyChecker> checkers_;
};

/// A back end in one of its guises, and an input type.
struct Setting {
  std::string name;
  Backend backend;
  std::function<void()> select;
  Dtype dtype;
  bool gradient = false;  // for the suites that run both ways
};

/// Each instruction set, best first, then CUDA as it is and as each GPU that it can pose as.
std::vector<Setting> settings(Dtype dtype);
std::vector<Setting> cpu_settings(Dtype dtype);
std::vector<Setting> cuda_settings(Dtype dtype);

/// settings(), and Vulkan if it has the type: for the suites of softmax's family.
std::vector<Setting> softmax_settings(Dtype dtype);

inline std::ostream& operator<<(std::ostream& stream, const Setting& setting) {
  return stream << setting.name;
}

/// `call`, then a copy of it for each of `changes`.
template <class AnyCall, class... Changes>
std::vector<AnyCall> variants(const AnyCall& call, Changes... changes) {
  std::vector<AnyCall> calls{call};
  (changes(calls.emplace_back(call)), ...);
  return calls;
}

class OnBackend : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override;
  void TearDown() override;

  [[nodiscard]] static Backend backend() { return GetParam().backend; }
  [[nodiscard]] static Dtype dtype() { return GetParam().dtype; }
  [[nodiscard]] static bool takes(Dtype type) { return backend() != Backend::vulkan || type != Dtype::f64; }
  [[nodiscard]] static std::vector<Geometry> layouts() { return every_layout(backend(), dtype()); }
  [[nodiscard]] static std::vector<Geometry> strategies() { return every_strategy(backend(), dtype()); }

  /// Fails the test with each of the faults. Once it has failed a few times they are no longer sought, so
  /// that its report stays short.
  static void report(const std::function<std::vector<std::string>()>& find_faults);

  /// Each checks every operation and output type; see Checker::faults().
  static void check_same_bits(const std::vector<Call>& calls, const Rows& rows);
  static void check_same_bits(const std::vector<Call>& calls) {
    check_same_bits(calls, random_rows(calls[0]));
  }
  static void check(const Call& call, const Rows& rows) { check_same_bits({call}, rows); }
  static void check(const Call& call) { check_same_bits({call}); }

  /// Checks `make_rows(length)` as the rows of one batch, on every strategy.
  static void check_everywhere(const std::function<Rows(int64_t)>& make_rows, const Options& options = {});
};

/// Runs for each input type.
class Conformance : public OnBackend {};

/// Runs once a back end, as f32: for the tests that choose their own types.
class ConformanceOnce : public OnBackend {};

}  // namespace softly::test

/// Runs a suite with `make_settings(dtype)` for each type. GoogleTest takes a name's prefix only from a
/// macro.
#define SOFTLY_INSTANTIATE_FOR_EACH_TYPE(Suite, make_settings) \
  SOFTLY_INSTANTIATE(f16, Suite, make_settings(Dtype::f16));   \
  SOFTLY_INSTANTIATE(bf16, Suite, make_settings(Dtype::bf16)); \
  SOFTLY_INSTANTIATE(f32, Suite, make_settings(Dtype::f32));   \
  SOFTLY_INSTANTIATE(f64, Suite, make_settings(Dtype::f64))

#define SOFTLY_INSTANTIATE(prefix, Suite, all_settings) \
  INSTANTIATE_TEST_SUITE_P(prefix, Suite, testing::ValuesIn(all_settings), testing::PrintToStringParamName())
