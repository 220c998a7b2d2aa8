#include "cuda/runtime/driver.hpp"

#include "cuda/runtime/runtime.hpp"

namespace softly::cuda {
namespace {

CUresult identify(CUstream stream, ContextIdentity& context) {
  // A default stream has the thread's context. Asking the stream would be an error, which sanitizers report,
  // if the thread has none yet.
  const bool is_default = !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
  CUresult result = is_default ? SOFTLY_DRIVER(cuCtxGetCurrent, 4000)(&context.handle)
                               : SOFTLY_DRIVER(cuStreamGetCtx, 9020)(stream, &context.handle);
  if (result == CUDA_SUCCESS && !context.handle) return CUDA_ERROR_INVALID_CONTEXT;
  if (result == CUDA_ERROR_NOT_SUPPORTED) {  // how the drivers of CUDA 12 answer for a green context's stream
    CUgreenCtx green = nullptr;
    result = SOFTLY_DRIVER(cuStreamGetGreenCtx, 12040)(stream, &green);
    if (result == CUDA_SUCCESS) result = SOFTLY_DRIVER(cuCtxFromGreenCtx, 12040)(&context.handle, green);
  }
  unsigned long long id = 0;
  if (result == CUDA_SUCCESS) result = SOFTLY_DRIVER(cuCtxGetId, 12000)(context.handle, &id);
  context.id = id;
  return result;
}

}  // namespace

void check(CUresult result, const char* doing) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) check(cudaErrorMemoryAllocation, doing);
  const char* reason = nullptr;
  SOFTLY_DRIVER(cuGetErrorString, 6000)(result, &reason);
  core::fail(SOFTLY_FAILURE, "CUDA failed while ", doing, ": ", reason ? reason : "unknown error");
}

void* find_in_driver(const char* name, unsigned version) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableLegacyStream),
        "looking into the driver");
  if (!function) core::fail(SOFTLY_UNAVAILABLE, "the cuda back end is unavailable: the driver lacks ", name);
  return function;
}

CurrentContext::CurrentContext(CUcontext context) : pop_(SOFTLY_DRIVER(cuCtxPopCurrent, 4000)) {
  check(SOFTLY_DRIVER(cuCtxPushCurrent, 4000)(context), "choosing the context");
}

CurrentContext::~CurrentContext() {
  CUcontext popped = nullptr;
  pop_(&popped);
}

CUcontext primary_context(int device) {
  constexpr const char* kDoing = "choosing the device";
  check(cudaInitDevice(device, 0, 0), kDoing);
  CUdevice handle = 0;
  CUcontext context = nullptr;
  check(SOFTLY_DRIVER(cuDeviceGet, 2000)(&handle, device), kDoing);
  check(SOFTLY_DRIVER(cuDevicePrimaryCtxRetain, 7000)(&context, handle), kDoing);
  check(SOFTLY_DRIVER(cuDevicePrimaryCtxRelease, 11000)(handle), kDoing);  // the runtime holds it
  return context;
}

ContextIdentity context_of(CUstream stream) {
  ContextIdentity context{};
  CUresult result = identify(stream, context);
  if (result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED) {
    // The thread is new to CUDA, or its device was reset. The runtime would do the same at its next call.
    check(cudaSetDevice(current_device()), "choosing the device");
    result = identify(stream, context);
  }
  check(result, "finding the stream's context");
  return context;
}

}  // namespace softly::cuda
