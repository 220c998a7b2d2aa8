/* Recording softmax, log_softmax and logsumexp into the caller's Vulkan command buffers. It needs no Vulkan
 * header: a VkDevice is a struct VkDevice_T*, and so on for every handle on a 64-bit system.
 *
 * A call with SOFTLY_VULKAN as its target's backend records compute dispatches, and never submits or waits.
 * It records no barrier before its first dispatch or after its last. It changes the bound compute pipeline,
 * and disturbs the compute descriptor sets and the push constants. A call that fails records nothing. */
#ifndef SOFTLY_VULKAN_H
#define SOFTLY_VULKAN_H

#include <softly/softmax.h>

#ifdef __cplusplus
extern "C" {
#endif

struct VkBuffer_T;
struct VkDevice_T;
struct VkInstance_T;
struct VkPhysicalDevice_T;
struct VkPipelineCache_T;

/* What a softly_array's `data` points to on Vulkan. It is read during the call only. */
typedef struct softly_vulkan_data {
  struct VkBuffer_T* buffer; /* made with VK_BUFFER_USAGE_STORAGE_BUFFER_BIT */
  uint64_t buffer_size;      /* in bytes; no array may reach beyond it */
  uint64_t offset;           /* in bytes, of the element at index (0, ..., 0); a multiple of its size */
} softly_vulkan_data;

/* The caller's device, of Vulkan 1.1 or later. Fill it with softly_default_vulkan_device(), then set the
 * first three handles. */
typedef struct softly_vulkan_device {
  size_t size;
  struct VkInstance_T* instance; /* made with an apiVersion of 1.1 or later */
  struct VkPhysicalDevice_T* physical_device;
  struct VkDevice_T* device;

  /* The instance's vkGetInstanceProcAddr. Default NULL, which opens the system's loader. */
  void (*(*get_instance_proc_addr)(struct VkInstance_T* instance, const char* name))(void);

  struct VkPipelineCache_T* pipeline_cache; /* default VK_NULL_HANDLE, for none */

  /* 1 if the device was made with storageBuffer16BitAccess, which an x of f16 or bf16 needs. Default 0. */
  int64_t storage_buffer_16bit_access;

  /* 1 if it was made with shaderFloat16, and has Vulkan 1.2 or VK_KHR_shader_float_controls. Beside the
   * flag above, that can make f16 and any bias much faster, and changes no result. Default 0. */
  int64_t shader_float16;

  /* 1 if it was made with subgroupSizeControl and computeFullSubgroups. That is faster on a GPU whose
   * subgroups vary in size, as Intel's do, and changes no result. Default 0. */
  int64_t full_subgroups;
} softly_vulkan_device;

softly_status softly_default_vulkan_device(softly_vulkan_device* device, size_t size);

/* A context holds the pipelines of one device. Any number of threads may use it at once. Destroy it after its
 * recordings and before the device. Destroying NULL does nothing. */
typedef struct softly_vulkan_context softly_vulkan_context;

softly_status softly_vulkan_create_context(const softly_vulkan_device* device,
                                           softly_vulkan_context** context);
void softly_vulkan_destroy_context(softly_vulkan_context* context);

/* Makes now every pipeline that a call with these softly_dtypes can need. Otherwise each is made by the first
 * call that needs it. */
softly_status softly_vulkan_prepare(softly_vulkan_context* context, int32_t x_dtype, int32_t out_dtype);

/* A recording holds the descriptor sets, parameters and scratch memory of the calls that name it in their
 * target, in any number of command buffers. Those may be submitted again and again until it is reset or
 * destroyed, which must wait until they have finished. A reset keeps the memory for the calls that follow.
 * One thread at a time may use a recording. Destroying NULL does nothing. */
softly_status softly_vulkan_create_recording(softly_vulkan_context* context,
                                             softly_vulkan_recording** recording);
softly_status softly_vulkan_reset_recording(softly_vulkan_recording* recording);
void softly_vulkan_destroy_recording(softly_vulkan_recording* recording);

#ifdef __cplusplus
}
#endif

#endif /* SOFTLY_VULKAN_H */
