// What an engine relies on: many calls in one submission, shared buffers, steady memory and early pipelines.
#include <gtest/gtest-spi.h>

#include "harness/reference.hpp"
#include "harness/system.hpp"
#include "vulkan/fixture.hpp"
#include "vulkan/softmax/kernels.hpp"

namespace softly::test {
namespace {

using enum Dtype;

constexpr int64_t kSplitLength = 40000;

class VulkanEngine : public VulkanCaller {};

template <class T>
void put(std::span<T> elements, Dtype dtype, const Row& row, int64_t step = 1) {
  for (size_t j = 0; j < row.size(); ++j) elements[j * step] = T(encode(dtype, row[j]));
}

template <class T>
void expect_row(std::span<T> elements, Dtype dtype, Operation operation, const Row& row, int64_t step = 1) {
  const Reference<double> reference(row, dtype, {});
  for (int64_t j = 0; j < (operation == Operation::logsumexp ? 1 : std::ssize(row)); ++j) {
    ASSERT_TRUE(reference.expected(operation, j).accepts(dtype, decode(dtype, elements[j * step])))
        << "at " << j;
  }
}

void record_barrier(const Vulkan& target) {
  vulkan::record_barrier(test_device().context().vk(), target.commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         VK_ACCESS_SHADER_WRITE_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT);
}

/// More calls than one descriptor pool holds, with no barrier between them, and some of them with scratch
/// memory.
TEST_F(VulkanEngine, ManyCallsShareASubmissionThatCanBeRepeated) {
  constexpr int kCalls = 150;
  constexpr int64_t kSlot = kSplitLength + 960;
  const auto length_of = [](int call) { return call % 50 == 7 ? kSplitLength : 1 + call; };
  const auto operation_of = [](int call) { return Operation(call % 3); };
  const MappedBuffer<uint32_t> x(kCalls * kSlot);
  const MappedBuffer<uint32_t> out(kCalls * kSlot);
  for (const int submission : {0, 1}) {
    const auto row_of = [&](int call) { return random_row(length_of(call), 2 * call + submission); };
    for (int call = 0; call < kCalls; ++call) put(x.elements().subspan(call * kSlot), f32, row_of(call));
    if (submission > 0) {
      test_device().repeat();
    } else {
      submit([&](const Vulkan& target) {
        for (int call = 0; call < kCalls; ++call) {
          VulkanData from = x.at(call * kSlot);
          VulkanData to = out.at(call * kSlot);
          const int64_t results = operation_of(call) == Operation::logsumexp ? 1 : length_of(call);
          invoke(operation_of(call), View(&from, f32, {length_of(call)}), View(&to, f32, {results}), {},
                 target);
        }
      });
    }
    for (int call = 0; call < kCalls; ++call) {
      expect_row(out.elements().subspan(call * kSlot), f32, operation_of(call), row_of(call));
    }
  }
}

TEST_F(VulkanEngine, SixteenBitTensorsMayShareEveryWordOfABuffer) {
  constexpr int64_t kLength = 101;
  const MappedBuffer<uint16_t> buffer(3 * kLength + 1);
  const std::span elements = buffer.elements();
  std::ranges::fill(elements, 0x7b7b);
  const Row row = random_row(kLength, 1);
  put(elements.subspan(1), f16, row, 3);
  const std::vector before(elements.begin(), elements.end());
  VulkanData x = buffer.at(1);
  VulkanData out = buffer.at(2);
  submit([&](const Vulkan& target) {
    softmax(View(&x, f16, {kLength}, {3}), View(&out, f16, {kLength}, {3}), {}, target);
  });
  expect_row(elements.subspan(2), f16, Operation::softmax, row, 3);
  for (size_t i = 0; i < before.size(); ++i)
    ASSERT_TRUE(i % 3 == 2 || elements[i] == before[i]) << "at " << i;
}

TEST_F(VulkanEngine, TheLayersNoticeAMissingBarrierAndAcceptTheDocumentedOne) {
  const MappedBuffer<float> buffer(4);
  VulkanData data = buffer.at(0);
  const View x(&data, f32, {4});
  const auto twice = [&](bool with_barrier) {
    std::ranges::fill(buffer.elements(), 7);
    submit([&](const Vulkan& target) {
      softmax(x, x, {}, target);
      if (with_barrier) record_barrier(target);
      log_softmax(x, x, {}, target);
    });
  };
  if (!kHasVulkanLayers) GTEST_SKIP() << "there are no validation layers";
  testing::TestPartResultArray messages;
  {
    const testing::ScopedFakeTestPartResultReporter catcher(&messages);
    twice(false);
  }
  ASSERT_GT(messages.size(), 0);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "SYNC-HAZARD", messages.GetTestPartResult(0).message());
  twice(true);
  EXPECT_NEAR(buffer.elements()[3], -std::log(4.0), 1e-6);
}

TEST_F(VulkanEngine, ARecordingThatIsResetEachFrameStopsAllocating) {
  const MappedBuffer<float> buffer(kSplitLength);
  VulkanData data = buffer.at(0);
  const auto allocations = [] {
    return std::pair(spy().calls["vkAllocateMemory"], spy().calls["vkCreateDescriptorPool"]);
  };
  const auto frame = [&] {
    submit([&](const Vulkan& target) {
      for (int call = 0; call < 70; ++call) {
        const View x(&data, f32, {call == 0 ? kSplitLength : call});
        softmax(x, x, {}, target);
        record_barrier(target);
      }
    });
  };
  frame();
  const auto after_one = allocations();
  const std::optional<size_t> heap = heap_in_use();
  for (int i = 0; i < 5; ++i) {
    recording().reset();
    frame();
  }
  EXPECT_EQ(allocations(), after_one);
  if (!heap) GTEST_SKIP() << "the system does not tell how much of its heap is in use";
  EXPECT_LT(heap_in_use(), *heap + (16 << 20)) << "the driver keeps something of each dispatch";
  frame();
  EXPECT_GT(allocations(), after_one) << "without a reset, the earlier calls keep what they hold";
}

TEST_F(VulkanEngine, TheCallersScratchMemoryIsUsedAndNotExceeded) {
  const Row row = random_row(kSplitLength, 1);
  const MappedBuffer<uint32_t> buffer(kSplitLength);
  put(buffer.elements(), f32, row);
  VulkanData data = buffer.at(0);
  const View x(&data, f32, {kSplitLength});
  const size_t bytes = scratch_size(Operation::softmax, x, x, {}, Vulkan{recording()});
  ASSERT_GT(bytes, 0);
  EXPECT_EQ(scratch_size(Operation::softmax, View(&data, f32, {99}), View(&data, f32, {99}), {},
                         Vulkan{recording()}),
            0);

  const MappedBuffer<uint8_t> spare(bytes + 32);
  std::ranges::fill(spare.elements(), 0x7b);
  VulkanData scratch = spare.at(16);
  const auto call = [&](size_t size) {
    submit([&](const Vulkan& target) {
      softmax(x, x, {}, Vulkan{target.recording, target.commands, &scratch, size});
    });
  };
  expect_failure(SOFTLY_BAD_VALUE, "scratch_size is", [&] { call(bytes - 1); });
  expect_failure(SOFTLY_BAD_VALUE, "it must lie inside a buffer", [&] { call(bytes + 17); });
  call(bytes);
  expect_row(buffer.elements(), f32, Operation::softmax, row);
  EXPECT_EQ(spy().calls["vkAllocateMemory"], 1) << "only the parameters need memory of the recording's";
  EXPECT_EQ(std::ranges::count(spare.elements().first(16), 0x7b) +
                std::ranges::count(spare.elements().last(16), 0x7b),
            32);
  EXPECT_LT(std::ranges::count(spare.elements(), 0x7b), std::ssize(spare.elements()));
}

TEST(VulkanKernels, ThoseThatArePreparedServeEveryLength) {
  using namespace vulkan;
  for (const int threads : {128, 256, 512}) {
    for (const auto& [input, output] : {std::pair{f16, f16}, {bf16, f32}, {f32, f32}}) {
      const Limits limits{threads, 65535, 1 << 27, 16};
      const std::set<Kernel> prepared = kernels_for(input, output, limits);
      for (int64_t length = 0; length < 1 << 29; length += 1 + length / 5000) {
        for (const int64_t inner : {1, 3, 8, 100}) {
          for (const Form form : {Form::plain_softmax, Form::plain_logarithm, Form::plain_gradient,
                                  Form::masked, Form::general}) {
            if (form == Form::plain_gradient && input != output) continue;
            const vulkan::Rows rows(length, inner, input, output, form, limits);
            const Teams teams = rows.teams(length);
            for (const Access access : {rows.best_access(), Access::strided, Access::scattered}) {
              ASSERT_TRUE(prepared.contains(rows.kernel(teams, access, length > rows.piece_length(teams))))
                  << length << " by " << inner << ", " << threads << " threads, access " << int(access);
            }
          }
        }
      }
    }
  }
}

TEST_F(VulkanEngine, PreparedPipelinesGoThroughTheCallersCacheAndServeEveryCall) {
  const vulkan::DeviceFunctions& vk = test_device().context().vk();
  const auto find = [](const char* name) { return vulkan::system_loader()(spied_device().instance, name); };
  vulkan::Owned<VkPipelineCache> cache(
      vk.device, reinterpret_cast<PFN_vkDestroyPipelineCache>(find("vkDestroyPipelineCache")));
  cache.create(reinterpret_cast<PFN_vkCreatePipelineCache>(find("vkCreatePipelineCache")),
               vulkan::blank<VkPipelineCacheCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO),
               "vkCreatePipelineCache");
  VulkanDevice device = spied_device();
  device.pipeline_cache = cache;
  const VulkanContext context(device);
  EXPECT_EQ(spy().calls["vkCreateComputePipelines"], 0);
  context.prepare(f32, f32);
  const int prepared = spy().calls["vkCreateComputePipelines"];
  EXPECT_EQ(spy().latest_cache, device.pipeline_cache);

  // The calls are recorded and then dropped, since running them would prove no more.
  const MappedBuffer<float> buffer(3 * kSplitLength);
  VulkanData data = buffer.at(0);
  const VulkanRecording own(context);
  const auto record_all = [&](const Vulkan& target) {
    for (const int64_t length : {int64_t{5}, int64_t{2000}, int64_t{3001}, int64_t{16001}, kSplitLength}) {
      for (const Options& options :
           {Options{}, {.axis = 0}, {.axes = {{0, 1}}}, {.causal = true}, {.axes = {{0, 1}}, .sink = 1}}) {
        const View x(&data, f32, {2, length}, {length + 1, 1});
        softmax(x, x, options, Vulkan{own, target.commands});
        record_barrier(target);
        log_softmax_gradient({.out = x, .out_gradient = x, .x_gradient = x}, options,
                             Vulkan{own, target.commands});
        record_barrier(target);
      }
    }
    throw std::logic_error("dropped");
  };
  EXPECT_THROW(submit(record_all), std::logic_error);
  EXPECT_GE(spy().calls["vkCmdDispatch"], 10);
  EXPECT_EQ(spy().calls["vkCreateComputePipelines"], prepared);
}

TEST_F(VulkanEngine, AfterAFailureNothingIsRecordedAndTheNextCallWorks) {
  const MappedBuffer<float> buffer(4);
  std::ranges::fill(buffer.elements(), 0);
  VulkanData data = buffer.at(0);
  const View x(&data, f32, {4});
  const VulkanContext context(spied_device());
  const VulkanRecording own(context);
  submit([&](const Vulkan& target) {
    const auto call = [&] { softmax(x, x, {}, Vulkan{own, target.commands}); };
    spy().failures["vkCreateComputePipelines"] = VK_ERROR_DEVICE_LOST;
    expect_failure(SOFTLY_FAILURE, "the vulkan device is lost", call);
    spy().failures["vkCreateDescriptorPool"] = VK_ERROR_OUT_OF_HOST_MEMORY;
    expect_failure(SOFTLY_OUT_OF_MEMORY, "out of host memory", call);
    spy().failures["vkAllocateMemory"] = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    expect_failure(SOFTLY_OUT_OF_MEMORY, "out of vulkan device memory", call);
    call();
  });
  EXPECT_NEAR(buffer.elements()[3], 0.25, 1e-6);
}

}  // namespace
}  // namespace softly::test
