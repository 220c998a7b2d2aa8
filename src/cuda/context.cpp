#include "cuda/context.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/backend.hpp"
#include "cuda/launch.hpp"
#include "cuda/scratch_source.hpp"
#include "cuda/tuning.hpp"

namespace softly::cuda {
namespace {

using core::fail;

bool callers_know_their_memory = false;

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "asking about the device");
  return value;
}

Limits ask_limits(int device) {
  // The code may be older than the device, which then compiles its PTX.
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, probe_kernel()), "loading the kernels");
  Limits limits{code.ptxVersion, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device), 1};
  if (limits.architecture >= 90 && attribute(cudaDevAttrClusterLaunch, device) != 0) {
    lift_limits(probe_kernel(), limits.shared_bytes, true);
    ClusterLaunch largest(tuning::kLargestCluster, tuning::kMostThreads, tuning::most_shared_bytes(limits), 1,
                          nullptr);
    check(cudaOccupancyMaxPotentialClusterSize(&limits.cluster_size, probe_kernel(), &largest.config),
          "asking about clusters");
    limits.cluster_size = std::clamp(limits.cluster_size, 1, tuning::kLargestCluster);
  }
  return limits;
}

/// The limits of each device, asked for once.
class Devices {
 public:
  Limits limits(const CurrentDevice& device) {
    const std::scoped_lock lock(mutex_);
    auto known = known_.find(device.ordinal());
    if (known == known_.end()) known = known_.emplace(device.ordinal(), ask_limits(device.ordinal())).first;
    const Limits real = known->second;
    const Limits most = pose_.value_or(real);
    return {std::min(real.architecture, most.architecture), std::min(real.shared_bytes, most.shared_bytes),
            std::min(real.cluster_size, most.cluster_size)};
  }

  void pose(const std::optional<Limits>& limits) {
    const std::scoped_lock lock(mutex_);
    pose_ = limits;
  }

 private:
  std::mutex mutex_;
  std::map<int, Limits> known_;
  std::optional<Limits> pose_;
};

Devices& devices() {
  static Devices devices;
  return devices;
}

}  // namespace

Context::Context(const softly_target& target)
    : target(target),
      device(target.device),
      stream(static_cast<cudaStream_t>(target.stream)),
      limits(devices().limits(device)) {}

bool Context::capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "asking about the stream");
  return status != cudaStreamCaptureStatusNone;
}

void Context::check_reachable(const char* name, const void* data) const {
  if (callers_know_their_memory) return;
  const int ordinal = device.ordinal();
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, data), "asking about memory");
  if (memory.type == cudaMemoryTypeDevice && memory.device != ordinal) {
    fail(SOFTLY_BAD_VALUE, name, " is on CUDA device ", memory.device, "; it must be on device ", ordinal);
  }
  // Memory that a graph will allocate is not registered yet.
  if (memory.type == cudaMemoryTypeUnregistered && attribute(cudaDevAttrPageableMemoryAccess, ordinal) == 0 &&
      !capturing()) {
    fail(SOFTLY_BAD_VALUE, name, " is in host memory; the cuda back end needs memory that device ", ordinal,
         " can reach");
  }
}

Scratch::Scratch(size_t bytes, const Context& context) : stream_(context.stream) {
  const softly_target& target = context.target;
  if (bytes == 0) return;
  if (!target.scratch && scratch_source) {
    data_ = scratch_source->lend(bytes);
    return;
  }
  if (!target.scratch) {
    check(cudaMallocAsync(&data_, bytes, stream_),
          core::text("allocating ", bytes, " bytes of scratch").c_str());
    owned_ = true;
    return;
  }
  if (target.scratch_size < bytes) {
    fail(SOFTLY_BAD_VALUE, "scratch_size is ", target.scratch_size, "; this call needs ", bytes, " bytes");
  }
  context.check_reachable("scratch", target.scratch);
  data_ = target.scratch;
}

Scratch::~Scratch() {
  if (owned_) cudaFreeAsync(data_, stream_);
}

void skip_memory_checks() { callers_know_their_memory = true; }

void pose_as(const std::optional<Limits>& limits) { devices().pose(limits); }

}  // namespace softly::cuda
