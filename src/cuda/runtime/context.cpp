#include "cuda/runtime/context.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "cuda/backend.hpp"

namespace softly::cuda {
namespace {

using core::fail;

std::mutex limits_mutex;
std::optional<Limits> pose;  // limits_mutex guards it

/// A green context has only some of the device's multiprocessors, and may allow smaller clusters.
Limits ask_limits(CUcontext context, cudaStream_t stream) {
  const CurrentContext current(context);
  const int device = current_device();
  const Probe probe = probe_kernel();
  // The code may be older than the device, which then compiles its PTX.
  cudaFuncAttributes code{};
  check(cudaFuncGetAttributes(&code, probe.kernel), "loading the kernels");
  Limits limits{code.ptxVersion, attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device), 1};
  if (limits.architecture >= 90 && attribute(cudaDevAttrClusterLaunch, device) != 0) {
    raise_limits(probe.kernel, limits.shared_bytes, true);
    // Each block takes a whole multiprocessor here, so that the answer holds for every kernel.
    ClusterLaunch largest(kLargestClusterSize, probe.threads, limits.shared_bytes, 1, stream);
    check(cudaOccupancyMaxPotentialClusterSize(&limits.cluster_size, probe.kernel, &largest.config),
          "asking about clusters");
    limits.cluster_size = std::clamp(limits.cluster_size, 1, kLargestClusterSize);
  }
  return limits;
}

/// The limits of each of the driver's contexts, asked for once.
Limits limits_of(cudaStream_t stream) {
  static std::map<uint64_t, Limits> all;
  const ContextIdentity context = context_of(stream);
  const std::scoped_lock lock(limits_mutex);
  auto known = all.find(context.id);
  if (known == all.end()) known = all.emplace(context.id, ask_limits(context.handle, stream)).first;
  const Limits real = known->second;
  const Limits most = pose.value_or(real);
  return {std::min(real.architecture, most.architecture), std::min(real.shared_bytes, most.shared_bytes),
          std::min(real.cluster_size, most.cluster_size)};
}

}  // namespace

Context::Context(const softly_target& target)
    : target(target),
      device(target.device),
      stream(static_cast<cudaStream_t>(target.stream)),
      limits(limits_of(stream)) {}

bool Context::capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "asking about the stream");
  return status != cudaStreamCaptureStatusNone;
}

void Context::check_reachable(const char* name, const void* data) const {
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

void pose_as(const std::optional<Limits>& limits) {
  const std::scoped_lock lock(limits_mutex);
  pose = limits;
}

}  // namespace softly::cuda
