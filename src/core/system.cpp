#include "core/system.hpp"

#ifdef _WIN32
#include <windows.h>
// It needs the header above.
#include <ntsecapi.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <sys/random.h>
#include <unistd.h>
#endif
#ifdef __linux__
#include <link.h>
#endif

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "core/error.hpp"

namespace softly::core::system {
namespace {

constexpr const char* kVulkanEntry = "vkGetInstanceProcAddr";
constexpr const char* kNoLoader = "the vulkan back end is unavailable: there is no Vulkan loader (";
constexpr const char* kNoSeed = "the system gave no random bits for a fresh seed";

#ifdef __linux__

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

/// Whether a fork came before softly was loaded, and `function` before that. Libraries are listed in the
/// order of loading, so one that came with softly comes after it.
bool came_through_an_earlier_fork(int (*function)()) {
  constexpr int kSoftly = 1;
  constexpr int kOther = 2;
  const auto identify = [](dl_phdr_info* library, size_t /*size*/, void* other) {
    return holds(*library, is_forked_child) ? kSoftly : holds(*library, other) ? kOther : 0;
  };
  // It stops at the first result that is not 0.
  return dl_iterate_phdr(identify, reinterpret_cast<void*>(function)) == kOther && is_forked_child();
}

#elif !defined(_WIN32)

/// macOS does not tell, and forbids most of its libraries in a forked child anyway.
bool came_through_an_earlier_fork(int (* /*function*/)()) { return false; }

#endif

}  // namespace

#ifdef _WIN32

void fill_with_random_bits(std::span<int64_t> words) {
  if (!RtlGenRandom(words.data(), ULONG(words.size_bytes()))) fail(SOFTLY_FAILURE, kNoSeed);
}

void* vulkan_entry_point() {
  const HMODULE library = LoadLibraryA("vulkan-1.dll");
  const FARPROC entry = library ? GetProcAddress(library, kVulkanEntry) : nullptr;
  if (!entry) fail(SOFTLY_UNAVAILABLE, kNoLoader, "vulkan-1.dll gave error ", GetLastError(), ")");
  return reinterpret_cast<void*>(entry);
}

int64_t process_id() { return GetCurrentProcessId(); }

ForkWatch::ForkWatch(int (* /*function*/)()) {}

#else

void fill_with_random_bits(std::span<int64_t> words) {
  if (getentropy(words.data(), words.size_bytes()) != 0) fail(SOFTLY_FAILURE, kNoSeed);
}

void* vulkan_entry_point() {
#ifdef __APPLE__
  constexpr const char* kLoader = "libvulkan.1.dylib";
#else
  constexpr const char* kLoader = "libvulkan.so.1";
#endif
  void* const library = dlopen(kLoader, RTLD_NOW | RTLD_LOCAL);
  void* const entry = library ? dlsym(library, kVulkanEntry) : nullptr;
  if (!entry) fail(SOFTLY_UNAVAILABLE, kNoLoader, dlerror(), ")");
  return entry;
}

int64_t process_id() { return getpid(); }

ForkWatch::ForkWatch(int (*function)()) {
  has_seen_a_fork = came_through_an_earlier_fork(function);
  pthread_atfork(nullptr, nullptr, [] { has_seen_a_fork = true; });
}

#endif

}  // namespace softly::core::system

#ifdef __MINGW32__

/// MinGW-w64's own rounds more than once, which would give a seed other tokens on a processor without FMA. A
/// sum that is rounded to odd as a double rounds rightly to a float.
extern "C" float fmaf(float a, float b, float c) {
  const double product = double{a} * b;
  const double sum = product + c;
  const double of_c = sum - product;
  const double lost = (product - (sum - of_c)) + (c - of_c);
  auto bits = std::bit_cast<int64_t>(sum);
  if ((lost < 0 || lost > 0) && bits % 2 == 0) bits += (lost > 0) == (sum > 0) ? 1 : -1;
  return float(std::bit_cast<double>(bits));
}

#endif
