// The CPU back end neither depends on nor disturbs the state of the calling process.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <cmath>
#include <cstdio>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "harness/conformance.hpp"

namespace softly::test {
namespace {

// The register that holds the floating-point mode, and its bits that flush subnormal numbers to zero.
#ifdef __x86_64__
constexpr uint64_t kFlush = 0x8040;
uint64_t read_mode() { return _mm_getcsr() & ~0x3fU; }  // without the exception flags
void write_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#else
constexpr uint64_t kFlush = 1 << 24 | 1 << 19;
uint64_t read_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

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
      std::fesetenv(FE_DFL_ENV);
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

TEST_P(CpuProcess, TheCallersTrapsDoNotFireAndAreKept) {
  check_in_mode([] { feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW); });
}

TEST_P(CpuProcess, AChildForkedAfterThreadedCallsCanCall) {
  const Call call{.dtype = dtype(), .shape = {256, 1024}, .threads = 2};
  check(call);
  std::fflush(stdout);
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) {
    alarm(60);  // ends a child that waits for threads it does not have
    check(call);
    std::fflush(stdout);
    _exit(HasFailure());
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  check(call);
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(CpuProcess, cpu_settings);

}  // namespace
}  // namespace softly::test
