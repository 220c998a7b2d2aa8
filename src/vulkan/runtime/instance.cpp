#include "vulkan/runtime/instance.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "core/error.hpp"

namespace softly::vulkan {
namespace {

struct Kind {
  VkPhysicalDeviceType type;
  const char* name;
};

/// Best first.
constexpr std::array<Kind, 5> kKinds{{{VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, "discrete GPU"},
                                      {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, "integrated GPU"},
                                      {VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU, "virtual GPU"},
                                      {VK_PHYSICAL_DEVICE_TYPE_CPU, "CPU"},
                                      {VK_PHYSICAL_DEVICE_TYPE_OTHER, "other"}}};

const Kind* kind_of(const Properties& properties) {
  return std::ranges::find(kKinds.begin(), kKinds.end() - 1, properties.general.deviceType, &Kind::type);
}

bool names(const std::string& wanted, size_t index, std::string_view name) {
  const bool is_index = !wanted.empty() && wanted.find_first_not_of("0123456789") == std::string::npos;
  return is_index ? wanted == std::to_string(index) : name.find(wanted) != std::string_view::npos;
}

std::string list_devices(std::span<const Properties> devices, std::optional<size_t> chosen) {
  std::string lines;
  for (size_t index = 0; index < devices.size(); ++index) {
    const Properties& device = devices[index];
    const std::string lack = device.lack.empty() && !device.has_16_bit_storage ? "f16 and bf16" : device.lack;
    const uint32_t version = device.general.apiVersion;
    lines += core::text(index, ": ", device.general.deviceName, ", ", kind_of(device)->name, ", Vulkan ",
                        VK_API_VERSION_MAJOR(version), ".", VK_API_VERSION_MINOR(version),
                        lack.empty() ? "" : ", lacks ", lack, index == chosen ? ", chosen" : "", "\n");
  }
  return lines;
}

VkInstance create_instance(VkInstanceCreateInfo info) {
  auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
  application.pEngineName = "softly";
  application.apiVersion = VK_API_VERSION_1_1;
  info.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO;
  info.pApplicationInfo = &application;
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(system_loader()(nullptr, "vkCreateInstance"));
  VkInstance instance = VK_NULL_HANDLE;
  check(create(&info, nullptr, &instance), "vkCreateInstance");
  return instance;
}

}  // namespace

std::string wanted_device() {
  const char* const wanted = std::getenv("SOFTLY_VULKAN_DEVICE");
  return wanted ? wanted : "";
}

size_t choose_among(std::span<const Properties> devices, const std::string& wanted) {
  std::optional<size_t> best;
  for (size_t index = 0; index < devices.size(); ++index) {
    const Properties& device = devices[index];
    if (!device.lack.empty() || !names(wanted, index, device.general.deviceName)) continue;
    if (!best || kind_of(device) < kind_of(devices[*best])) best = index;
  }
  if (best) return *best;
  const std::string asked =
      core::text("SOFTLY_VULKAN_DEVICE is '", wanted, "', and with that index or name ");
  core::fail(SOFTLY_UNAVAILABLE, "the vulkan back end is unavailable: ", wanted.empty() ? "" : asked,
             "there is no device that can run it", devices.empty() ? "" : ". The devices are:\n",
             list_devices(devices, std::nullopt));
}

Instance::Instance(const VkInstanceCreateInfo& extras)
    : handle_(create_instance(extras)), vk_(system_loader(), handle_) {}

std::vector<VkPhysicalDevice> Instance::devices() const {
  uint32_t count = 0;
  check(vk_.EnumeratePhysicalDevices(handle_, &count, nullptr), "vkEnumeratePhysicalDevices");
  std::vector<VkPhysicalDevice> all(count);
  check(vk_.EnumeratePhysicalDevices(handle_, &count, all.data()), "vkEnumeratePhysicalDevices");
  all.resize(count);
  return all;
}

std::vector<Properties> Instance::properties() const {
  std::vector<Properties> all;
  for (VkPhysicalDevice device : devices()) all.emplace_back(vk_, device);
  return all;
}

VkPhysicalDevice Instance::choose_device() const {
  return devices().at(choose_among(properties(), wanted_device()));
}

std::string Instance::describe_devices() const {
  const std::vector<Properties> all = properties();
  return list_devices(all, choose_among(all, wanted_device()));
}

}  // namespace softly::vulkan
