#include "cuda/runtime/kept_blocks.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>

#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {
namespace {

constexpr size_t kSmallestBlock = 4 << 10;

size_t rounded(size_t bytes) { return std::bit_ceil(std::clamp(bytes, kSmallestBlock, SIZE_MAX / 2)); }

bool has_run(cudaEvent_t event) {
  const cudaError_t result = cudaEventQuery(event);
  if (result != cudaErrorNotReady) check(result, "asking about scratch");
  cudaGetLastError();
  return result == cudaSuccess;
}

/// The blocks of one context.
class Blocks {
 public:
  /// A graph may run on any stream, so it gives no `stream_id`.
  KeptBlock& take(size_t bytes, std::optional<unsigned long long> stream_id) {
    if (KeptBlock* const block = reuse(bytes, stream_id)) return *block;
    std::list<KeptBlock> fresh(1);
    KeptBlock& block = fresh.front();
    cudaError_t result = allocate(block, rounded(bytes));
    if (result == cudaErrorMemoryAllocation) {
      if (stream_id) free_idle();  // a wait would spoil a capture
      result = allocate(block, bytes);
    }
    check_allocation(result, bytes);
    result = cudaEventCreateWithFlags(&block.last_use, cudaEventDisableTiming);
    if (result != cudaSuccess) cudaFree(block.data);
    check_allocation(result, bytes);
    const std::scoped_lock lock(mutex_);
    blocks_.splice(blocks_.end(), fresh);
    return block;
  }

 private:
  static cudaError_t allocate(KeptBlock& block, size_t bytes) {
    block.bytes = bytes;
    const cudaError_t result = cudaMalloc(&block.data, bytes);
    cudaGetLastError();  // so that a failure does not outlive a second try
    return result;
  }

  KeptBlock* reuse(size_t bytes, std::optional<unsigned long long> stream_id) {
    const std::scoped_lock lock(mutex_);
    for (KeptBlock& block : blocks_) {
      if (block.taken || block.bytes < bytes || block.bytes > rounded(bytes)) continue;
      if (block.stream_id != stream_id && !has_run(block.last_use)) continue;
      block.taken = true;
      return &block;
    }
    return nullptr;
  }

  void free_idle() {
    std::list<KeptBlock> idle;
    {
      const std::scoped_lock lock(mutex_);
      for (auto next = blocks_.begin(); next != blocks_.end();) {
        const auto block = next++;
        if (!block->taken) idle.splice(idle.end(), blocks_, block);
      }
    }
    for (const KeptBlock& block : idle) {
      check(cudaEventSynchronize(block.last_use), "freeing scratch");
      check(cudaEventDestroy(block.last_use), "freeing scratch");
      check(cudaFree(block.data), "freeing scratch");
    }
  }

  std::mutex mutex_;
  std::list<KeptBlock> blocks_;
};

/// A reset frees a context's blocks and changes its id, so they are not found again.
Blocks& current_blocks() {
  const uint64_t id = context_of(nullptr).id;
  static std::mutex mutex;
  static auto& all = *new std::map<uint64_t, Blocks>;  // graphs may give blocks back while the process exits
  const std::scoped_lock lock(mutex);
  return all[id];
}

}  // namespace

KeptBlock& take_block(cudaStream_t stream, size_t bytes) {
  unsigned long long stream_id = 0;
  check(cudaStreamGetId(stream, &stream_id), "asking about the stream");
  KeptBlock& block = current_blocks().take(bytes, stream_id);
  block.stream_id = stream_id;
  return block;
}

void give_back(KeptBlock& block, cudaStream_t stream) noexcept {
  // Without the event nobody could tell when the block is free, so it stays taken.
  if (cudaEventRecord(block.last_use, stream) == cudaSuccess) block.taken = false;
  cudaGetLastError();
}

void* take_block_for(cudaGraph_t graph, size_t bytes) {
  KeptBlock& block = current_blocks().take(bytes, std::nullopt);
  const cudaHostFn_t release = [](void* given) { static_cast<KeptBlock*>(given)->taken = false; };
  cudaUserObject_t owner = nullptr;
  cudaError_t result = cudaUserObjectCreate(&owner, &block, release, 1, cudaUserObjectNoDestructorSync);
  if (result == cudaSuccess) {
    result = cudaGraphRetainUserObject(graph, owner);
    cudaUserObjectRelease(owner);
  } else {
    release(&block);
  }
  check(result, "giving scratch to a graph");
  return block.data;
}

}  // namespace softly::cuda
