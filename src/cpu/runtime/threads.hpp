// Shares a range of tasks among OpenMP's threads.
#pragma once

#include <cstdint>

#include "cpu/runtime/float_mode.hpp"

namespace softly::cpu {

/// OpenMP ends the process when it cannot start a thread, so a wild request must not reach it.
constexpr int64_t kMostThreads = 256;

/// One thread's tasks: first <= task < end.
struct Share {
  int thread;
  int64_t first;
  int64_t end;
};

/// How many threads run a call, and in which floating-point mode.
struct Workers {
  int threads;  // the most to use; 1 stays on the calling thread
  Subnormals subnormals;
};

/// The most threads for a call whose target has `asked` for so many, or for 0.
int threads_for(int64_t asked);

using ShareFunction = void (*)(const void* context, const Share& share) noexcept;

/// Calls `work` once on each thread that gets a task, in the library's floating-point mode, which the calling
/// thread must be in already. Returns when every store that they made is visible, non-temporal ones included.
void run_shares(const Workers& workers, int64_t tasks, ShareFunction work, const void* context);

/// The same for work(share). Each lambda has its own instance, so instruction sets never share one.
template <class Function>
void run_shares(const Workers& workers, int64_t tasks, const Function& work) {
  const ShareFunction call = [](const void* context, const Share& share) noexcept {
    (*static_cast<const Function*>(context))(share);
  };
  run_shares(workers, tasks, call, &work);
}

}  // namespace softly::cpu
