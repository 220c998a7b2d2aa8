// Detects that this process is a forked child. A handler sees any fork after softly is loaded, and an earlier
// one is looked for once, on loading.
#include "cpu/runtime/fork.hpp"

#include <link.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <span>
#include <sstream>
#include <string>

namespace softly::cpu {
namespace {

/// Whether this process was forked and has run no other program since. See proc_pid_stat(5).
bool is_forked_child() {
  constexpr int kFlagsField = 9;
  constexpr unsigned long kForkNoExec = 0x40;  // the kernel's PF_FORKNOEXEC
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // Field 2 is the program's name in parentheses, and may hold any character.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string field;
  for (int number = 3; number <= kFlagsField; ++number) fields >> field;
  return (std::strtoul(field.c_str(), nullptr, 10) & kForkNoExec) != 0;
}

template <class Function>
bool holds(const dl_phdr_info& library, Function* function) {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(function) - library.dlpi_addr;
  return std::ranges::any_of(std::span(library.dlpi_phdr, library.dlpi_phnum), [&](const auto& segment) {
    return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
  });
}

/// Libraries are listed in the order of loading, so an OpenMP that came with softly comes after it.
bool openmp_was_loaded_first() {
  constexpr int kSoftly = 1;
  constexpr int kOpenmp = 2;
  const auto identify = [](dl_phdr_info* library, size_t /*size*/, void* /*data*/) {
    return holds(*library, is_forked_child) ? kSoftly : holds(*library, omp_get_max_threads) ? kOpenmp : 0;
  };
  return dl_iterate_phdr(identify, nullptr) == kOpenmp;  // it stops at the first result that is not 0
}

std::atomic<bool> forked_with_openmp{openmp_was_loaded_first() && is_forked_child()};
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked_with_openmp = true; });

}  // namespace

bool pool_may_lack_threads() { return forked_with_openmp; }

}  // namespace softly::cpu
