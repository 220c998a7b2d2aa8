// Keeps the number of threads, and opens the CPU's one parallel region.
#include "cpu/runtime/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>

#include "cpu/backend.hpp"
#include "cpu/runtime/fork.hpp"

namespace softly::cpu {
namespace {

// OpenMP ends the process when it cannot start a thread, so a wild request must not reach it.
constexpr int kMostThreads = 256;

std::atomic<int> requested_threads{0};

void run_share(const Share& share, ShareFunction work, const void* context) {
  if (share.first < share.end) work(context, share);
#ifdef __x86_64__
  __builtin_ia32_sfence();  // non-temporal stores are not ordered with any others
#endif
}

}  // namespace

void set_num_threads(int count) { requested_threads = count; }

int get_num_threads() {
  if (pool_may_lack_threads()) return 1;
  const int requested = requested_threads;
  return std::min(requested > 0 ? requested : omp_get_max_threads(), kMostThreads);
}

void run_shares(const Workers& workers, int64_t tasks, ShareFunction work, const void* context) {
  if (workers.threads == 1) return run_share({0, 0, tasks}, work, context);
#pragma omp parallel num_threads(workers.threads)
  {
    const FloatMode mode(workers.subnormals);
    const int thread = omp_get_thread_num();
    const int count = omp_get_num_threads();  // fewer than asked for inside another parallel region
    const auto start = [&](int64_t t) { return tasks / count * t + std::min(t, tasks % count); };
    run_share({thread, start(thread), start(thread + 1)}, work, context);
  }
}

}  // namespace softly::cpu
