// The calls that only CUDA's driver has. They are looked up through the runtime, so libcuda is never linked.
#pragma once

#include <cudaTypedefs.h>

#include <cstdint>

/// A function of the driver, which is looked up when it is first needed.
#define SOFTLY_DRIVER(name, version)                                                               \
  ([] {                                                                                            \
    static const auto function =                                                                   \
        reinterpret_cast<PFN_##name##_v##version>(::softly::cuda::find_in_driver(#name, version)); \
    return function;                                                                               \
  }())

namespace softly::cuda {

/// Throws unless `result` is success. `doing` completes "while ...".
void check(CUresult result, const char* doing);

/// The driver's function `name`, as CUDA `version` defines it. Throws if there is none.
void* find_in_driver(const char* name, unsigned version);

/// Makes a context current for its own lifetime, and then leaves the thread as it was, even with no context.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context);
  ~CurrentContext();
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  CUresult (*pop_)(CUcontext*);
};

/// The context that the runtime uses for a device. This creates it if need be, but does not make it current.
CUcontext primary_context(int device);

struct ContextIdentity {
  CUcontext handle;
  uint64_t id;  // a handle outlives a reset of its device, and may be reused; an id does neither
};

/// The context that runs a stream of the current device, which may be a green one. The null stream's is the
/// thread's.
ContextIdentity context_of(CUstream stream);

}  // namespace softly::cuda
