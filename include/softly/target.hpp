// How the C++ interface chooses, describes and configures back ends.
#pragma once

#include <softly/error.hpp>

#include <cstddef>
#include <cstdint>
#include <string>

struct VkCommandBuffer_T;
struct softly_vulkan_data;

namespace softly {

enum class Backend : int32_t { cpu = SOFTLY_CPU, cuda = SOFTLY_CUDA, vulkan = SOFTLY_VULKAN };

/// Compute on host memory, and return when done; softly_target describes each field.
struct Cpu {
  int64_t threads = 0;
  void* host_scratch = nullptr;
  size_t host_scratch_size = 0;
};

/// Enqueue on a CUDA stream; softly_target describes each field.
struct Cuda {
  void* stream = nullptr;
  int32_t device = -1;
  void* scratch = nullptr;
  size_t scratch_size = 0;
};

/// Record into a Vulkan command buffer; vulkan.hpp has the rest.
struct Vulkan {
  softly_vulkan_recording* recording = nullptr;
  VkCommandBuffer_T* commands = nullptr;
  softly_vulkan_data* scratch = nullptr;
  size_t scratch_size = 0;
};

/// Where to compute. Pass a Cpu, a Cuda or a Vulkan.
class Target {
 public:
  Target(const Cpu& cpu = {}) {
    detail::check(softly_default_target(&target_, sizeof target_));
    target_.threads = cpu.threads;
    target_.host_scratch = cpu.host_scratch;
    target_.host_scratch_size = cpu.host_scratch_size;
  }
  Target(const Cuda& cuda) : Target() {
    target_.backend = SOFTLY_CUDA;
    target_.device = cuda.device;
    target_.stream = cuda.stream;
    target_.scratch = cuda.scratch;
    target_.scratch_size = cuda.scratch_size;
  }
  Target(const Vulkan& vulkan) : Target() {
    target_.backend = SOFTLY_VULKAN;
    target_.recording = vulkan.recording;
    target_.stream = vulkan.commands;
    target_.scratch = vulkan.scratch;
    target_.scratch_size = vulkan.scratch_size;
  }

  [[nodiscard]] const softly_target* c_target() const noexcept { return &target_; }

 private:
  softly_target target_{};
};

/// A back end's devices, one a line. Throws with the reason if it is unavailable.
inline std::string backend_info(Backend backend) {
  const char* text = nullptr;
  detail::check(softly_backend_info(static_cast<int32_t>(backend), &text));
  return text;
}

inline bool available(Backend backend) {
  const char* text = nullptr;
  return softly_backend_info(static_cast<int32_t>(backend), &text) == SOFTLY_OK;
}

/// The most threads that a CPU call uses. 0 restores the default, which is OpenMP's.
inline void set_num_threads(int32_t count) { detail::check(softly_set_num_threads(count)); }
inline int32_t get_num_threads() { return softly_get_num_threads(); }

}  // namespace softly
