// Stands in for the CUDA back end in a build without it: everything says why it is unavailable.
#include "core/backend.hpp"
#include "core/error.hpp"
#include "cuda/backend.hpp"
#include "cuda/runtime/memory.hpp"

namespace softly::cuda {
namespace {

template <class Result, class... Arguments>
Result absent(Arguments... /*unused*/) {
  core::fail(SOFTLY_UNAVAILABLE,
             "the cuda back end is unavailable: softly was built without it (rebuild with nvcc on PATH)");
}

}  // namespace

const core::Backend kBackend{absent, absent, absent};

void skip_memory_checks() {}
void pose_as(const std::optional<Limits>& /*limits*/) {}
void* allocate(int /*device*/, size_t /*bytes*/) { return absent<void*>(); }
void release(int /*device*/, void* /*memory*/) noexcept {}
std::shared_ptr<void> share(void* /*pages*/, size_t /*bytes*/) { return absent<std::shared_ptr<void>>(); }
void copy(int /*device*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/, void* /*stream*/) {
  absent<void>();
}
void synchronize(int /*device*/, void* /*stream*/) { absent<void>(); }

}  // namespace softly::cuda
