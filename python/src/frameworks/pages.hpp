// Advice to the system about the pages of large results on the host.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>

namespace softly::python {

/// From this size on, glibc takes each block fresh from the system, and its first writer pays for the pages.
constexpr size_t kFreshBytes = size_t{32} << 20;

/// Calls madvise on a block's whole pages, since those at its ends hold other data too. It may be ignored.
inline void advise_pages(void* block, size_t bytes, int advice) {
  const auto page = size_t(sysconf(_SC_PAGESIZE));
  const size_t head = -reinterpret_cast<uintptr_t>(block) % page;
  madvise(static_cast<char*>(block) + head, (bytes - head) / page * page, advice);
}

/// Faulting in a fresh block's small pages takes several times as long as any call.
inline void ask_for_huge_pages([[maybe_unused]] void* block, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes >= kFreshBytes) advise_pages(block, bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace softly::python
