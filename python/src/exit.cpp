#include "exit.hpp"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <chrono>
#include <optional>
#include <thread>

namespace softly::python {
namespace {

namespace nb = nanobind;

// The GIL guards both.
int calls = 0;
std::optional<std::thread::id> exiting_thread;

thread_local int own_calls = 0;

void await_calls() noexcept {
  exiting_thread = std::this_thread::get_id();
  while (calls > own_calls) {
    const nb::gil_scoped_release unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

InsideCall::InsideCall() {
  if (exiting_thread && own_calls == 0 && exiting_thread != std::this_thread::get_id()) {
    PyEval_SaveThread();
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
  ++own_calls;
  ++calls;
}

InsideCall::~InsideCall() {
  --own_calls;
  --calls;
}

void await_calls_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { calls = own_calls; });
  // atexit drops its arguments after its last handler, which may still need a daemon thread's work.
  const nb::capsule waiter(&calls, [](void* /*pointer*/) noexcept { await_calls(); });
  nb::module_::import_("atexit").attr("register")(nb::module_::import_("builtins").attr("id"), waiter);
}

}  // namespace softly::python
