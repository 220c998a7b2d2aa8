// Runs the manual's Vulkan code.
#include <gtest/gtest.h>

#include "vulkan/fixture.hpp"

namespace softly::test {
namespace {

class VulkanManual : public VulkanCaller {};

TEST_F(VulkanManual, Records) {
  const MappedBuffer<float> memory(5);
  std::ranges::fill(memory.elements(), 7);
  VkBuffer buffer = memory.at(0).buffer;
  const uint64_t buffer_size = memory.at(0).buffer_size, byte_offset = sizeof(float);
  const VulkanDevice own = spied_device();
  auto* const instance = own.instance;
  auto* const physical_device = own.physical_device;
  auto* const device = own.device;
  const int batch = 1, heads = 1, queries = 2, keys = 2;
#include "vulkan_1.inc"
  test_device().run([&](VkCommandBuffer commands) {
#include "vulkan_2.inc"
  });
  EXPECT_EQ(std::vector(memory.elements().begin(), memory.elements().begin() + 5),
            (std::vector<float>{7, 1, 0, 0.5, 0.5}));
}

}  // namespace
}  // namespace softly::test
