#include "vulkan/device.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <optional>

#include "harness/call.hpp"
#include "harness/system.hpp"
#include "harness/vulkan.hpp"

namespace softly::test {
namespace {

using vulkan::blank;

VkBool32 fail_test(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                   VkDebugUtilsMessageTypeFlagsEXT /*type*/, const VkDebugUtilsMessengerCallbackDataEXT* data,
                   void* /*user*/) {
  ADD_FAILURE() << data->pMessage;
  return VK_FALSE;
}

/// An instance with the validation layers, their synchronisation checks, and a listener.
class ValidatedInstance : public vulkan::Instance {
 public:
  ValidatedInstance() : Instance(extras()) {
    auto info =
        blank<VkDebugUtilsMessengerCreateInfoEXT>(VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT);
    info.messageSeverity =
        VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT;
    info.messageType =
        VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT | VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT;
    info.pfnUserCallback = fail_test;
    vulkan::check(find<PFN_vkCreateDebugUtilsMessengerEXT>("vkCreateDebugUtilsMessengerEXT")(
                      handle(), &info, nullptr, &listener_),
                  "vkCreateDebugUtilsMessengerEXT");
  }
  ValidatedInstance(const ValidatedInstance&) = delete;
  ValidatedInstance& operator=(const ValidatedInstance&) = delete;
  ~ValidatedInstance() {
    find<PFN_vkDestroyDebugUtilsMessengerEXT>("vkDestroyDebugUtilsMessengerEXT")(handle(), listener_,
                                                                                 nullptr);
  }

 private:
  static VkInstanceCreateInfo extras() {
    static constexpr std::array kLayers{"VK_LAYER_KHRONOS_validation"};
    static constexpr std::array kExtensions{VK_EXT_DEBUG_UTILS_EXTENSION_NAME,
                                            VK_EXT_VALIDATION_FEATURES_EXTENSION_NAME};
    static constexpr auto kSynchronisation = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT;
    static constexpr VkValidationFeaturesEXT kFeatures{
        VK_STRUCTURE_TYPE_VALIDATION_FEATURES_EXT, nullptr, 1, &kSynchronisation, 0, nullptr};
    if (!kHasVulkanLayers) return {{}, nullptr, 0, nullptr, 0, nullptr, 1, kExtensions.data()};
    return {
        {}, &kFeatures, 0, nullptr, kLayers.size(), kLayers.data(), kExtensions.size(), kExtensions.data()};
  }

  template <class Function>
  [[nodiscard]] Function find(const char* name) const {
    return reinterpret_cast<Function>(loader_(handle(), name));
  }

  PFN_vkGetInstanceProcAddr loader_ = vulkan::system_loader();
  VkDebugUtilsMessengerEXT listener_ = VK_NULL_HANDLE;
};

VulkanDevice spied(const vulkan::OwnDevice& device) {
  const softly_vulkan_device& handles = device.handles();
  return {handles.instance,
          handles.physical_device,
          handles.device,
          spying_loader,
          VK_NULL_HANDLE,
          handles.storage_buffer_16bit_access == 1,
          handles.shader_float16 == 1,
          handles.full_subgroups == 1};
}

struct Engine {
  explicit Engine(const VulkanDevice& device) : context(device) {}

  VulkanContext context;
  VulkanRecording recording{context};
};

struct Shared {
  ValidatedInstance instance;
  vulkan::OwnDevice device{instance};
  Engine usual{spied(device)};
  std::optional<Engine> posed;
  std::mutex mutex;
  std::map<const std::byte*, const vulkan::Buffer*, std::greater<>> buffers;  // by where they are mapped

  VulkanRecording& recording() { return (posed ? *posed : usual).recording; }

  softly_vulkan_data locate(const void* address) {
    const std::lock_guard lock(mutex);
    const auto& [start, buffer] = *buffers.lower_bound(static_cast<const std::byte*>(address));
    return buffer->at(static_cast<const std::byte*>(address) - start);
  }
};

/// Allocations share the device, since other environments may be torn down later than this one.
class Environment : public testing::Environment {
 public:
  const std::shared_ptr<Shared>& shared() {
    const std::lock_guard lock(mutex_);
    if (!shared_) shared_ = std::make_shared<Shared>();
    return shared_;
  }

  void TearDown() override { shared_.reset(); }

 private:
  std::mutex mutex_;
  std::shared_ptr<Shared> shared_;
};

auto* const environment = static_cast<Environment*>(testing::AddGlobalTestEnvironment(new Environment));

Shared& shared() { return *environment->shared(); }

/// Turns views of mapped addresses into views of buffers, which last as long as it does.
class InBuffers {
 public:
  View operator()(const ConstView& view) {
    const softly_array array = view.c_array();
    return {&places_.emplace_back(shared().locate(array.data)), Dtype{array.dtype},
            std::span(array.shape, array.rank), std::span(array.strides, array.strides ? array.rank : 0)};
  }

  Options operator()(Options options) {
    move(options.scale.array, options.bias, options.bias_scale.array, options.where);
    if (options.lengths) move(options.lengths->array);
    if (options.query_start) move(options.query_start->array);
    if (options.sink) move(options.sink->array);
    return options;
  }

  template <class... Views>
  void move(std::optional<Views>&... views) {
    ((views ? void(views = (*this)(*views)) : void()), ...);
  }

 private:
  std::deque<VulkanData> places_;
};

void submit_one(const std::function<void(const Target&)>& record) {
  shared().device.run([&](VkCommandBuffer commands) {
    shared().recording().reset();
    record(Vulkan{shared().recording(), commands});
  });
}

}  // namespace

vulkan::OwnDevice& test_device() { return shared().device; }
VulkanDevice spied_device() { return spied(test_device()); }
VulkanContext& shared_context() { return shared().usual.context; }

Pose::Pose(const std::function<void(VkPhysicalDeviceLimits&)>& edit) {
  const VulkanDevice device = spied_device();
  spy().edit = [&](VkPhysicalDeviceProperties& properties) { edit(properties.limits); };
  shared().posed.emplace(device);
  spy().edit = nullptr;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has opened the device
Pose::~Pose() { shared().posed.reset(); }

std::shared_ptr<void> allocate_on_vulkan(size_t size, std::span<std::byte>& bytes) {
  const size_t whole_words = core::ceil_div<size_t>(std::max<size_t>(size, 1), 4) * 4;
  const auto* const buffer = new vulkan::Buffer(test_device().context(), whole_words, vulkan::Memory::host);
  bytes = {buffer->mapped(), size};
  const std::lock_guard lock(shared().mutex);
  shared().buffers[buffer->mapped()] = buffer;
  return {buffer->mapped(), [buffer, owner = environment->shared()](void* /*mapped*/) {
            const std::lock_guard releasing(owner->mutex);
            owner->buffers.erase(buffer->mapped());
            delete buffer;
          }};
}

Target vulkan_target() { return Vulkan{shared().recording()}; }

void invoke_on_vulkan(Operation operation, const ConstView& x, const View& out, const Options& options) {
  InBuffers in_buffers;
  submit_one([&](const Target& target) {
    invoke(operation, in_buffers(x), in_buffers(out), in_buffers(options), target);
  });
}

void invoke_on_vulkan(Operation operation, const Gradient& gradient, const Options& options) {
  InBuffers in_buffers;
  Gradient moved = gradient;
  in_buffers.move(moved.x, moved.out, moved.out_gradient, moved.x_gradient, moved.bias_gradient,
                  moved.sink_gradient);
  submit_one([&](const Target& target) { invoke_gradient(operation, moved, in_buffers(options), target); });
}

}  // namespace softly::test
