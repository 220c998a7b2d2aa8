// The CUDA runtime, with its failures turned into errors.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>

#include "core/error.hpp"
#include "cuda/runtime/driver.hpp"

namespace softly::cuda {

// A kernel has to ask for more than these.
constexpr int kDefaultSharedBytes = 48 << 10;
constexpr int kPortableClusterSize = 8;

constexpr int kLargestClusterSize = 16;

/// Throws unless `result` is success. `doing` completes "while ...".
void check(cudaError_t result, const char* doing);

/// The same for an allocation of scratch memory.
void check_allocation(cudaError_t result, size_t bytes);

int attribute(cudaDeviceAttr which, int device);

/// Throws with the reason if there is no device.
int count_devices();

/// Throws unless `device` is an ordinal of this machine, or -1.
void check_device(int device);

int current_device();

/// Makes a device current for its own lifetime. -1 is the one that already is. It switches contexts itself,
/// since going back with cudaSetDevice would create one on a device that the process may never use.
class CurrentDevice {
 public:
  explicit CurrentDevice(int device);

  [[nodiscard]] int ordinal() const { return ordinal_; }

 private:
  int ordinal_ = 0;
  std::optional<CurrentContext> switched_;
};

/// Lets a kernel have `shared_bytes` of shared memory, and clusters beyond the portable size if asked.
void raise_limits(const void* kernel, int shared_bytes, bool large_clusters);

struct ClusterLaunch {
  ClusterLaunch(unsigned blocks, int threads, int shared_bytes, int cluster_size, cudaStream_t stream);
  ClusterLaunch(const ClusterLaunch&) = delete;  // config points at attributes
  ClusterLaunch& operator=(const ClusterLaunch&) = delete;

  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id);

  cudaLaunchAttribute attributes[2]{};
  cudaLaunchConfig_t config{};
};

}  // namespace softly::cuda
