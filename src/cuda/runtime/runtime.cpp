#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {

void check(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // so that the failure does not outlive this call
  if (result == cudaErrorMemoryAllocation)
    core::fail(SOFTLY_OUT_OF_MEMORY, "out of device memory while ", doing);
  if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorUnsupportedPtxVersion) {
    core::fail(SOFTLY_UNAVAILABLE, "the cuda back end is unavailable: this build has no code for the device ",
               "(rebuild with its architecture in CMAKE_CUDA_ARCHITECTURES)");
  }
  core::fail(SOFTLY_FAILURE, "CUDA failed while ", doing, ": ", cudaGetErrorString(result));
}

void check_allocation(cudaError_t result, size_t bytes) {
  if (result != cudaSuccess) check(result, core::text("allocating ", bytes, " bytes of scratch").c_str());
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "asking about the device");
  return value;
}

static int ask_device_count() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess) return count;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  constexpr const char* kUnavailable = "the cuda back end is unavailable: ";
  if (driver > 0 && driver / 1000 < CUDART_VERSION / 1000) {
    constexpr int kLeastDriver = CUDART_VERSION >= 13000 ? 580 : 525;
    core::fail(SOFTLY_UNAVAILABLE, kUnavailable, "the NVIDIA driver is too old, as it runs only CUDA ",
               driver / 1000, ".", driver % 1000 / 10, "; this build has CUDA ", CUDART_VERSION / 1000,
               ", which needs driver ", kLeastDriver, " or later");
  }
  core::fail(SOFTLY_UNAVAILABLE, kUnavailable,
             driver == 0 ? "no NVIDIA driver was found" : cudaGetErrorString(result));
}

int count_devices() {
  static const int count = ask_device_count();  // it never changes once it is known
  return count;
}

void check_device(int device) {
  const int count = count_devices();
  if (device < -1 || device >= count) {
    core::fail(SOFTLY_BAD_VALUE, "device is ", device, "; it must be from 0 to ", count - 1,
               ", or -1 for the current one");
  }
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the current device");
  return device;
}

CurrentDevice::CurrentDevice(int device) {
  check_device(device);
  ordinal_ = count_devices() == 1 ? 0 : current_device();
  if (device < 0 || device == ordinal_) return;
  ordinal_ = device;
  switched_.emplace(primary_context(device));
}

void raise_limits(const void* kernel, int shared_bytes, bool large_clusters) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "asking for shared memory");
  if (large_clusters) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "asking for large clusters");
  }
}

ClusterLaunch::ClusterLaunch(unsigned blocks, int threads, int shared_bytes, int cluster_size,
                             cudaStream_t stream) {
  config = {.gridDim = dim3(blocks),
            .blockDim = dim3(threads),
            .dynamicSmemBytes = size_t(shared_bytes),
            .stream = stream,
            .attrs = attributes,
            .numAttrs = 0};
  if (cluster_size > 1) add(cudaLaunchAttributeClusterDimension).clusterDim = {unsigned(cluster_size), 1, 1};
}

cudaLaunchAttributeValue& ClusterLaunch::add(cudaLaunchAttributeID id) {
  attributes[config.numAttrs].id = id;
  return attributes[config.numAttrs++].val;
}

}  // namespace softly::cuda
