#include "cuda/runtime.hpp"

namespace softly::cuda {

void check(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return;
  cudaGetLastError();  // so that the failure does not outlive this call
  if (result == cudaErrorMemoryAllocation)
    core::fail(SOFTLY_OUT_OF_MEMORY, "out of device memory while ", doing);
  if (result == cudaErrorNoKernelImageForDevice) {
    core::fail(SOFTLY_UNAVAILABLE, "the cuda back end is unavailable: this build has no code for the device ",
               "(rebuild with its architecture in CMAKE_CUDA_ARCHITECTURES)");
  }
  core::fail(SOFTLY_FAILURE, "CUDA failed while ", doing, ": ", cudaGetErrorString(result));
}

int count_devices() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess) return count;
  cudaGetLastError();
  int driver = 0;
  cudaDriverGetVersion(&driver);
  core::fail(SOFTLY_UNAVAILABLE, "the cuda back end is unavailable: ",
             driver == 0 ? "no NVIDIA driver was found" : cudaGetErrorString(result));
}

void check_device(int device) {
  static const int count = count_devices();  // it never changes once it is known
  if (device < -1 || device >= count) {
    core::fail(SOFTLY_BAD_VALUE, "device is ", device, "; it must be from 0 to ", count - 1,
               ", or -1 for the current one");
  }
}

CurrentDevice::CurrentDevice(int device) {
  check_device(device);
  check(cudaGetDevice(&previous_), "finding the current device");
  ordinal_ = device < 0 ? previous_ : device;
  if (ordinal_ != previous_) check(cudaSetDevice(ordinal_), "choosing the device");
}

CurrentDevice::~CurrentDevice() {
  if (ordinal_ != previous_) cudaSetDevice(previous_);
}

void lift_limits(const void* kernel, int shared_bytes, bool large_clusters) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
        "asking for shared memory");
  if (large_clusters) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "asking for large clusters");
  }
}

ClusterLaunch::ClusterLaunch(unsigned blocks, int threads, int shared_bytes, int cluster_size,
                             cudaStream_t stream) {
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {unsigned(cluster_size), 1, 1};
  config = {.gridDim = dim3(blocks),
            .blockDim = dim3(threads),
            .dynamicSmemBytes = size_t(shared_bytes),
            .stream = stream,
            .attrs = &attribute,
            .numAttrs = cluster_size > 1 ? 1U : 0U};
}

}  // namespace softly::cuda
