// For the tests that call Vulkan as an engine does, with buffers and command buffers.
#pragma once

#include "harness/conformance.hpp"
#include "vulkan/device.hpp"

namespace softly::test {

/// A mapped buffer of `T`s.
template <class T>
class MappedBuffer {
 public:
  explicit MappedBuffer(size_t count)
      : buffer_(test_device().context(), count * sizeof(T), vulkan::Memory::host) {}

  [[nodiscard]] std::span<T> elements() const {
    return {reinterpret_cast<T*>(buffer_.mapped()), buffer_.size() / sizeof(T)};
  }
  [[nodiscard]] VulkanData at(size_t index) const { return buffer_.at(index * sizeof(T)); }

 private:
  vulkan::Buffer buffer_;
};

/// Each test has a recording of its own, and a spy that has seen nothing.
class VulkanCaller : public testing::Test {
 protected:
  void SetUp() override {
    require(Backend::vulkan);
    if (IsSkipped() || HasFailure()) return;
    recording_.emplace(shared_context());
    spy() = {};
  }

  void TearDown() override { spy() = {}; }

  VulkanRecording& recording() { return *recording_; }

  /// Submits what `record(target)` records, and waits.
  template <class Record>
  void submit(Record record) {
    test_device().run([&](VkCommandBuffer commands) { record(Vulkan{recording(), commands}); });
  }

  template <class Body>
  static void expect_failure(softly_status status, const char* message, Body body) {
    const int dispatches = spy().calls["vkCmdDispatch"];
    const auto outcome = [&]() -> Error {
      try {
        body();
        return {SOFTLY_OK, "no failure"};
      } catch (const Error& error) {
        return error;
      }
    }();
    EXPECT_EQ(outcome.status(), status) << outcome.what();
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, outcome.what());
    EXPECT_EQ(spy().calls["vkCmdDispatch"], dispatches) << "something was recorded before: " << message;
  }

 private:
  std::optional<VulkanRecording> recording_;
};

}  // namespace softly::test
