#include "harness/system.hpp"

#ifdef _WIN32
#include <windows.h>
#else
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <climits>
#include <cstdio>
#include <new>

#include "core/problem.hpp"

namespace softly::test {

#ifdef _WIN32

std::span<std::byte> map_fenced(size_t size) {
  size = core::round_up(size, kFence);
  auto* const mapping =
      static_cast<std::byte*>(VirtualAlloc(nullptr, size + 2 * kFence, MEM_RESERVE, PAGE_NOACCESS));
  if (!mapping || (size > 0 && !VirtualAlloc(mapping + kFence, size, MEM_COMMIT, PAGE_READWRITE)))
    throw std::bad_alloc();
  return {mapping + kFence, size};
}

void unmap_fenced(std::span<std::byte> bytes) { VirtualFree(bytes.data() - kFence, 0, MEM_RELEASE); }

void keep_freed_memory() {}

std::optional<size_t> heap_in_use() { return std::nullopt; }

std::optional<bool> in_a_forked_child(const std::function<bool()>& /*body*/) { return std::nullopt; }

#else

std::span<std::byte> map_fenced(size_t size) {
  size = core::round_up(size, kFence);
  void* const mapping =
      mmap(nullptr, size + 2 * kFence, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::byte* const start = static_cast<std::byte*>(mapping) + kFence;
  if (mprotect(start, size, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  madvise(start, size, MADV_HUGEPAGE);  // only a hint: it spares the huge tests millions of page faults
  return {start, size};
}

void unmap_fenced(std::span<std::byte> bytes) { munmap(bytes.data() - kFence, bytes.size() + 2 * kFence); }

void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
}

std::optional<size_t> heap_in_use() { return mallinfo2().uordblks; }

std::optional<bool> in_a_forked_child(const std::function<bool()>& body) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // ends a child that waits for threads it does not have
    const bool result = body();
    std::fflush(stdout);
    _exit(result ? 0 : 1);
  }
  int status = -1;
  return child != -1 && waitpid(child, &status, 0) == child && status == 0;
}

#endif

}  // namespace softly::test
