// The C entry points of Vulkan's contexts and recordings.
#include "api/boundary.hpp"
#include "core/softmax/describe.hpp"
#include "vulkan/backend.hpp"

namespace softly::api {
namespace {

constexpr Growing<softly_vulkan_device> kDevice{
    .name = "vulkan_device",
    .defaults = {sizeof(softly_vulkan_device), nullptr, nullptr, nullptr, nullptr, nullptr, 0, 0, 0}};

void check_flag(const char* name, int64_t flag) {
  if (flag != 0 && flag != 1) core::fail(SOFTLY_BAD_VALUE, name, " is ", flag, "; it must be 0 or 1");
}

softly_vulkan_device check_device(const softly_vulkan_device* given) {
  const softly_vulkan_device device = kDevice.require(given);
  not_null(device.instance, "device.instance", "be a VkInstance");
  not_null(device.physical_device, "device.physical_device", "be a VkPhysicalDevice");
  not_null(device.device, "device.device", "be a VkDevice");
  check_flag("storage_buffer_16bit_access", device.storage_buffer_16bit_access);
  check_flag("shader_float16", device.shader_float16);
  check_flag("full_subgroups", device.full_subgroups);
  return device;
}

softly_vulkan_context* check_context(softly_vulkan_context* context) {
  return not_null(context, "context", "come from softly_vulkan_create_context()");
}

core::Layout layout_of_type(const char* name, int32_t dtype) {
  const softly_array scalar{nullptr, dtype, 0, nullptr, nullptr};
  return core::check_layout(name, &scalar);
}

}  // namespace
}  // namespace softly::api

using namespace softly::api;

softly_status softly_default_vulkan_device(softly_vulkan_device* device, size_t size) {
  return guarded([&] { kDevice.fill(device, size); });
}

softly_status softly_vulkan_create_context(const softly_vulkan_device* device,
                                           softly_vulkan_context** context) {
  return guarded([&] {
    not_null(context, "context", "point to the pointer to set");
    *context = softly::vulkan::create_context(check_device(device));
  });
}

void softly_vulkan_destroy_context(softly_vulkan_context* context) { softly::vulkan::destroy(context); }

softly_status softly_vulkan_prepare(softly_vulkan_context* context, int32_t x_dtype, int32_t out_dtype) {
  return guarded([&] {
    const softly::core::Layout x = layout_of_type("x", x_dtype);
    const softly::core::Layout out = layout_of_type("out", out_dtype);
    softly::core::check_output_type(x, out);
    softly::vulkan::prepare(check_context(context), x.dtype, out.dtype);
  });
}

softly_status softly_vulkan_create_recording(softly_vulkan_context* context,
                                             softly_vulkan_recording** recording) {
  return guarded([&] {
    not_null(recording, "recording", "point to the pointer to set");
    *recording = softly::vulkan::create_recording(check_context(context));
  });
}

softly_status softly_vulkan_reset_recording(softly_vulkan_recording* recording) {
  return guarded([&] {
    softly::vulkan::reset(not_null(recording, "recording", "come from softly_vulkan_create_recording()"));
  });
}

void softly_vulkan_destroy_recording(softly_vulkan_recording* recording) {
  softly::vulkan::destroy(recording);
}
