// Connects a problem to a device: finds its limits, checks the caller's memory, plans, and launches.
#include "cuda/backend.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "cuda/launch.hpp"
#include "cuda/runtime.hpp"
#include "cuda/tuning.hpp"

namespace softly::cuda {
namespace {

using core::fail;
using core::Problem;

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

bool capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &status), "asking about the stream");
  return status != cudaStreamCaptureStatusNone;
}

/// A kernel that touched memory beyond its device's reach would ruin the caller's whole CUDA context.
void check_reachable(const char* name, const void* data, int device, cudaStream_t stream) {
  cudaPointerAttributes memory{};
  check(cudaPointerGetAttributes(&memory, data), "asking about memory");
  if (memory.type == cudaMemoryTypeDevice && memory.device != device) {
    fail(SOFTLY_BAD_VALUE, name, " is on CUDA device ", memory.device, "; it must be on device ", device);
  }
  // Memory that a graph will allocate is not registered yet.
  if (memory.type == cudaMemoryTypeUnregistered && attribute(cudaDevAttrPageableMemoryAccess, device) == 0 &&
      !capturing(stream)) {
    fail(SOFTLY_BAD_VALUE, name, " is in host memory; the cuda back end needs memory that device ", device,
         " can reach");
  }
}

/// The caller's scratch memory, or some from the stream's pool until the work enqueued meanwhile is done.
class Scratch {
 public:
  Scratch(size_t bytes, const softly_target& target, int device) : stream_(cudaStream_t(target.stream)) {
    if (bytes == 0) return;
    if (!target.scratch) {
      check(cudaMallocAsync(&data_, bytes, stream_),
            core::text("allocating ", bytes, " bytes of scratch").c_str());
      owned_ = true;
      return;
    }
    if (target.scratch_size < bytes) {
      fail(SOFTLY_BAD_VALUE, "scratch_size is ", target.scratch_size, "; this call needs ", bytes, " bytes");
    }
    check_reachable("scratch", target.scratch, device, stream_);
    data_ = target.scratch;
  }
  ~Scratch() {
    if (owned_) cudaFreeAsync(data_, stream_);
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] void* data() const { return data_; }

 private:
  cudaStream_t stream_;
  void* data_ = nullptr;
  bool owned_ = false;
};

std::string info() {
  std::string lines;
  for (int device = 0; device < count_devices(); ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "asking about the device");
    lines += core::text(device > 0 ? "\n" : "", properties.name, " (device ", device, ", sm_",
                        properties.major, properties.minor, ", ", properties.multiProcessorCount,
                        " multiprocessors, ", properties.totalGlobalMem >> 20, " MiB)");
  }
  return lines;
}

void check_target(const softly_target& target) {
  check_device(target.device);
  if (reinterpret_cast<uintptr_t>(target.scratch) % 16 != 0) {
    fail(SOFTLY_BAD_VALUE, "scratch is at address ", target.scratch, "; it must be aligned to 16 bytes");
  }
}

void check_operands(const Problem& pass, int device, cudaStream_t stream) {
  constexpr std::array<const char*, core::kOperandCount> kNames{
      "x",          "out",     "out_gradient", "",     "x", "bias", "where", "scale",
      "bias_scale", "lengths", "query_start",  "sink", ""};
  for (int operand = 0; operand < core::kOperandCount; ++operand) {
    const core::Array& array = pass.array[operand];
    const bool has_elements = pass.length > 0 || operand == core::kOutput ||
                              (operand >= core::kScale && pass.pass != core::Pass::sum);
    if (!pass.has(core::Operand(operand)) || array.temporary || !has_elements) continue;
    const char* name = kNames[operand];
    if (operand == core::kInput && pass.from_result()) name = "out";
    if (operand == core::kOutput && pass.pass != core::Pass::forward) name = "a gradient";
    check_reachable(name, array.data, device, stream);
  }
}

/// A plan asks only for a temporary's alignment, which placing it does not change.
std::vector<Plan> plan_all(const core::Job& job, const Limits& limits) {
  std::vector<Plan> plans;
  plans.reserve(job.passes.size());
  for (const Problem& pass : job.passes) plans.push_back(plan(pass, limits));
  return plans;
}

/// The temporaries come first, and the passes take turns with the rest.
size_t scratch_bytes(const core::Job& job, const std::vector<Plan>& plans) {
  size_t most = 0;
  for (const Plan& one : plans) most = std::max(most, one.scratch_bytes);
  return job.temporary_bytes + most;
}

void run(const core::Job& job, const softly_target& target) {
  const CurrentDevice device(target.device);
  auto* const stream = static_cast<cudaStream_t>(target.stream);
  const Limits limits = devices().limits(device);
  if (!callers_know_their_memory) {
    for (const Problem& pass : job.passes) check_operands(pass, device.ordinal(), stream);
  }
  const std::vector<Plan> plans = plan_all(job, limits);
  const Scratch scratch(scratch_bytes(job, plans), target, device.ordinal());
  auto* const memory = static_cast<std::byte*>(scratch.data());
  job.place_temporaries(memory);
  for (size_t i = 0; i < plans.size(); ++i)
    execute(job.passes[i], plans[i], limits, memory + job.temporary_bytes, stream);
}

Limits limits_of(const softly_target& target) { return devices().limits(CurrentDevice(target.device)); }

}  // namespace

const core::BackendFunctions kBackend{
    .info = info,
    .check = check_target,
    .run = run,
    .explain = [](const Problem& problem,
                  const softly_target& target) { return explain(problem, plan(problem, limits_of(target))); },
    .scratch_size =
        [](const core::Job& job, const softly_target& target) {
          return scratch_bytes(job, plan_all(job, limits_of(target)));
        }};

void skip_memory_checks() { callers_know_their_memory = true; }

void pose_as(const std::optional<Limits>& limits) { devices().pose(limits); }

}  // namespace softly::cuda
