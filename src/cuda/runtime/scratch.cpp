#include "cuda/runtime/scratch.hpp"

#include <atomic>
#include <map>
#include <mutex>

#include "cuda/runtime/kept_blocks.hpp"
#include "cuda/runtime/scratch_source.hpp"

namespace softly::cuda {
namespace {

/// The pool keeps this much across waits. Getting memory back from the system takes longer than most calls.
constexpr uint64_t kKeptPoolBytes = 256 << 20;

/// A captured call that needs more takes allocation nodes, through which a graph's calls share their memory.
constexpr size_t kLargestGraphBlock = 16 << 20;

std::atomic<bool> poses_without_pools = false;

/// A capture on any thread forbids allocating and asking about events, unless a thread vouches for its calls.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The default pool is the caller's to configure, so softly has its own.
cudaMemPool_t create_pool(int device) {
  if (attribute(cudaDevAttrMemoryPoolsSupported, device) == 0) return nullptr;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  uint64_t kept = kKeptPoolBytes;
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept), "creating a memory pool");
  return pool;
}

}  // namespace

Scratch::Scratch(size_t bytes, const Context& context) : stream_(context.stream) {
  const softly_target& target = context.target;
  if (bytes == 0) return;
  if (target.scratch) {
    if (target.scratch_size < bytes) {
      core::fail(SOFTLY_BAD_VALUE, "scratch_size is ", target.scratch_size, "; this call needs ", bytes,
                 " bytes");
    }
    context.check_reachable("scratch", target.scratch);
    data_ = target.scratch;
  } else if (scratch_source) {
    data_ = scratch_source->lend(bytes);
  } else {
    allocate(bytes, context.device.ordinal());
  }
}

void Scratch::allocate(size_t bytes, int device) {
  const RelaxedCapture relaxed;
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(stream_, &capture, nullptr, &graph), "asking about the stream");
  if (capture == cudaStreamCaptureStatusInvalidated)
    check(cudaErrorStreamCaptureInvalidated, "allocating scratch");
  const bool captured = capture == cudaStreamCaptureStatusActive;

  cudaMemPool_t pool = captured && bytes <= kLargestGraphBlock ? nullptr : scratch_pool(device);
  if (pool) {
    check_allocation(cudaMallocFromPoolAsync(&data_, bytes, pool, stream_), bytes);
    pooled_ = true;
  } else if (captured) {
    data_ = take_block_for(graph, bytes);
  } else {
    block_ = &take_block(stream_, bytes);
    data_ = block_->data;
  }
}

Scratch::~Scratch() {
  if (!pooled_ && !block_) return;
  const RelaxedCapture relaxed;
  if (block_) {
    give_back(*block_, stream_);
  } else if (cudaFreeAsync(data_, stream_) != cudaSuccess) {
    cudaGetLastError();
  }
}

cudaMemPool_t scratch_pool(int device) {
  if (poses_without_pools) return nullptr;
  // A pool belongs to no context, so it outlives a reset of its device.
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::scoped_lock lock(mutex);
  auto known = pools.find(device);
  if (known == pools.end()) known = pools.emplace(device, create_pool(device)).first;
  return known->second;
}

void pose_without_pools(bool pose) { poses_without_pools = pose; }

}  // namespace softly::cuda
