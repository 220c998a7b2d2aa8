// What an inference engine does with softly: the softmax of an f32 4-D tensor that lies at an element offset
// in one of the engine's buffers, recorded into the engine's command buffer. It checks its own answer.
// It needs C++17.
#include <vulkan/vulkan.h>

#include <softly/vulkan.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace {

void check(VkResult result) {
  if (result == VK_SUCCESS) return;
  std::fprintf(stderr, "Vulkan failed with VkResult %d\n", result);
  std::exit(1);
}

/// The least of an engine: a device, a command buffer, and one mapped buffer for all its tensors.
struct Engine {
  bool open(size_t floats) {
    VkApplicationInfo application{VK_STRUCTURE_TYPE_APPLICATION_INFO};
    application.apiVersion = VK_API_VERSION_1_1;
    const VkInstanceCreateInfo instance_info{VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, nullptr, 0,
                                             &application};
    uint32_t count = 1;
    if (vkCreateInstance(&instance_info, nullptr, &instance) != VK_SUCCESS ||
        vkEnumeratePhysicalDevices(instance, &count, &physical_device) < 0 || count == 0) {
      return false;
    }
    open_device();
    allocate(floats * sizeof(float));
    return true;
  }

  void open_device() {
    uint32_t count = 16;
    std::vector<VkQueueFamilyProperties> families(count);
    vkGetPhysicalDeviceQueueFamilyProperties(physical_device, &count, families.data());
    uint32_t family = 0;
    while ((families.at(family).queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) ++family;
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue_info{
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, nullptr, 0, family, 1, &priority};
    const VkDeviceCreateInfo device_info{VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, nullptr, 0, 1, &queue_info};
    check(vkCreateDevice(physical_device, &device_info, nullptr, &device));
    vkGetDeviceQueue(device, family, 0, &queue);
    const VkCommandPoolCreateInfo pool_info{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family};
    check(vkCreateCommandPool(device, &pool_info, nullptr, &pool));
    const VkCommandBufferAllocateInfo commands_info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                                    pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vkAllocateCommandBuffers(device, &commands_info, &commands));
  }

  void allocate(VkDeviceSize bytes) {
    buffer_size = bytes;
    const VkBufferCreateInfo info{VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, nullptr, 0, bytes,
                                  VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    check(vkCreateBuffer(device, &info, nullptr, &buffer));
    VkMemoryRequirements wanted;
    vkGetBufferMemoryRequirements(device, buffer, &wanted);
    VkPhysicalDeviceMemoryProperties types;
    vkGetPhysicalDeviceMemoryProperties(physical_device, &types);
    const VkMemoryPropertyFlags mappable =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = 0;  // Vulkan promises that there is one
    while ((wanted.memoryTypeBits >> type & 1) == 0 ||
           (types.memoryTypes[type].propertyFlags & mappable) != mappable)
      ++type;
    const VkMemoryAllocateInfo allocation{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, wanted.size, type};
    check(vkAllocateMemory(device, &allocation, nullptr, &memory));
    check(vkBindBufferMemory(device, buffer, memory, 0));
    check(vkMapMemory(device, memory, 0, bytes, 0, &mapped));
  }

  void begin() const {
    check(vkResetCommandPool(device, pool, 0));
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    check(vkBeginCommandBuffer(commands, &info));
  }

  /// The barrier after softly's dispatches is the engine's, since only it knows who reads the result: here
  /// the host.
  void submit_and_wait() const {
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_SHADER_WRITE_BIT,
                                  VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1,
                         &barrier, 0, nullptr, 0, nullptr);
    check(vkEndCommandBuffer(commands));
    const VkSubmitInfo submission{VK_STRUCTURE_TYPE_SUBMIT_INFO, nullptr, 0, nullptr, nullptr, 1, &commands};
    check(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
    check(vkQueueWaitIdle(queue));
  }

  void close() const {
    vkDestroyCommandPool(device, pool, nullptr);
    vkDestroyBuffer(device, buffer, nullptr);
    vkFreeMemory(device, memory, nullptr);
    vkDestroyDevice(device, nullptr);
    vkDestroyInstance(instance, nullptr);
  }

  VkInstance instance{};
  VkPhysicalDevice physical_device{};
  VkDevice device{};
  VkQueue queue{};
  VkCommandPool pool{};
  VkCommandBuffer commands{};
  VkBuffer buffer{};
  VkDeviceSize buffer_size = 0;
  VkDeviceMemory memory{};
  void* mapped = nullptr;
};

// [batch, heads, queries, keys]. The tensors start at odd elements, with other tensors' values around them.
constexpr size_t kBatch = 2, kHeads = 4, kQueries = 16, kKeys = 200;
constexpr size_t kCount = kBatch * kHeads * kQueries * kKeys;
constexpr size_t kScores = 3, kProbabilities = kScores + kCount + 2, kFloats = kProbabilities + kCount + 5;

/// Whether the probabilities are those of the scores, and all else is as it was.
bool is_right(const std::vector<float>& before, const float* after) {
  bool right =
      std::equal(after, after + kProbabilities, before.begin()) &&
      std::equal(after + kProbabilities + kCount, after + kFloats, before.begin() + kProbabilities + kCount);
  for (size_t row = 0; row < kCount; row += kKeys) {
    double sum = 0;
    for (size_t j = row; j < row + kKeys; ++j) sum += std::exp(double{before[kScores + j]});
    for (size_t j = row; j < row + kKeys; ++j) {
      right &= std::abs(after[kProbabilities + j] * sum / std::exp(double{before[kScores + j]}) - 1) < 1e-5;
    }
  }
  return right;
}

bool run_frames(const Engine& engine) {
  const softly::VulkanContext context(
      {engine.instance, engine.physical_device, engine.device, vkGetInstanceProcAddr});
  softly::VulkanRecording recording(context);

  softly::VulkanData scores{engine.buffer, engine.buffer_size, kScores * sizeof(float)};
  softly::VulkanData probabilities{engine.buffer, engine.buffer_size, kProbabilities * sizeof(float)};
  const softly::View x(&scores, softly::Dtype::f32, {kBatch, kHeads, kQueries, kKeys});
  const softly::View out(&probabilities, softly::Dtype::f32, {kBatch, kHeads, kQueries, kKeys});

  std::mt19937 random(1);
  std::vector<float> values(kFloats);
  for (int frame = 0; frame < 3; ++frame) {
    for (float& value : values) value = std::normal_distribution<float>(0, 3)(random);
    std::copy(values.begin(), values.end(), static_cast<float*>(engine.mapped));

    engine.begin();
    recording.reset();  // the last frame has finished, so this one reuses its memory
    softly::softmax(x, out, {}, softly::Vulkan{recording, engine.commands});
    engine.submit_and_wait();

    const bool right = is_right(values, static_cast<const float*>(engine.mapped));
    std::printf("frame %d: %s\n", frame, right ? "right, and the other tensors are untouched" : "WRONG");
    if (!right) return false;
  }
  return true;
}

}  // namespace

int main() try {
  Engine engine;
  if (!engine.open(kFloats)) {
    std::puts("There is no Vulkan device.");
    return 77;
  }
  const bool right = run_frames(engine);
  engine.close();
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
