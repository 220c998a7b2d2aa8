// The CPU back end neither depends on nor disturbs the state of the calling process.
#include <cfenv>
#include <cmath>

#include "harness/conformance.hpp"
#include "harness/float_register.hpp"
#include "harness/system.hpp"

namespace softly::test {
namespace {

class CpuProcess : public OnBackend {
 protected:
  /// Each strategy, with enough rows for two threads.
  static std::vector<Call> threaded_calls() {
    std::vector<Call> calls;
    for (const Geometry geometry : strategies()) {
      calls.push_back(geometry.call(dtype(), std::max<int64_t>(3, (1 << 16) / geometry.length)));
      calls.back().threads = 2;
    }
    return calls;
  }

  /// Calls in the default mode and after `set_mode` must give the same bits, and leave the mode as it is.
  static void check_in_mode(const std::function<void()>& set_mode) {
    size_t count = 0;
    Checker checker(Backend::cpu, [&](const auto&... arguments) {
      if (count++ >= results_of(dtype()).size()) set_mode();
      const uint64_t before = read_mode();
      invoke(arguments...);
      const uint64_t after = read_mode();
      reset_mode();
      if (after != before) throw std::runtime_error("the call changed the floating-point mode");
    });
    for (Call call : threaded_calls()) {
      // Rows with subnormal results, and with subnormal inputs that the larger scale makes matter.
      const int64_t n = call.row_length();
      const double least = decode(dtype(), 1);
      const Rows rows{with(random_row(n, 1), 0, -kInf),
                      with(with(Row(n, -kInf), n - 1, std::log(least) + 3), 0, 0),
                      with(Row(n, 0), 0, 100 * least)};
      for (const double scale : {1.0, 0.1 / std::max(least, 1e-309)}) {
        call.options.scale = scale;
        count = 0;
        const std::vector<std::string> faults = checker.faults(std::vector{call, call}, rows);
        ASSERT_TRUE(faults.empty()) << faults.front();
      }
    }
  }
};

TEST_P(CpuProcess, TheCallersRoundingChangesNoResultAndIsKept) {
  check_in_mode([] { std::fesetround(FE_UPWARD); });
  check_in_mode([] { std::fesetround(FE_TOWARDZERO); });
}

TEST_P(CpuProcess, TheCallersFlushingOfSubnormalsChangesNoResultAndIsKept) {
  check_in_mode([] { write_mode(read_mode() | kFlush); });
}

TEST_P(CpuProcess, TheCallersTrapsDoNotFireAndAreKept) { check_in_mode(trap); }

TEST_P(CpuProcess, AChildForkedAfterThreadedCallsCanCall) {
  const Call call{.dtype = dtype(), .shape = {256, 1024}, .threads = 2};
  check(call);
  const std::optional<bool> has_passed = in_a_forked_child([&] {
    check(call);
    return !HasFailure();
  });
  if (!has_passed) GTEST_SKIP() << "the system cannot fork";
  EXPECT_TRUE(*has_passed);
  check(call);
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(CpuProcess, cpu_settings);

}  // namespace
}  // namespace softly::test
