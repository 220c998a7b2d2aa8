// Keeps the number of threads, and opens the CPU's one parallel region.
#include "cpu/runtime/threads.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <atomic>

#include "core/system.hpp"
#include "cpu/backend.hpp"

namespace softly::cpu {
namespace {

std::atomic<int> requested_threads{0};

void run_share(const Share& share, ShareFunction work, const void* context) {
  if (share.first < share.end) work(context, share);
#ifdef __x86_64__
  __builtin_ia32_sfence();  // non-temporal stores are not ordered with any others
#endif
}

}  // namespace

void set_num_threads(int count) { requested_threads = count; }

int get_num_threads() { return threads_for(0); }

#ifdef _OPENMP

/// A forked child inherits OpenMP's pool without its threads, and a parallel region would wait for them for
/// ever. The pool may be any library's doing, and OpenMP cannot be asked for it.
const core::system::ForkWatch kWatch(omp_get_max_threads);

int threads_for(int64_t asked) {
  if (core::system::ForkWatch::has_seen_a_fork) return 1;
  if (asked == 0) asked = requested_threads;
  return int(std::min(asked > 0 ? asked : omp_get_max_threads(), kMostThreads));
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

#else

int threads_for(int64_t /*asked*/) { return 1; }

void run_shares(const Workers& /*workers*/, int64_t tasks, ShareFunction work, const void* context) {
  run_share({0, 0, tasks}, work, context);
}

#endif

}  // namespace softly::cpu
