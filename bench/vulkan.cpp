// Times softmax and its gradient on a Vulkan device beside a copy of one array, by the device's own
// timestamps.
//
// Usage: softly_vulkan_bench [LOG2_ELEMENTS [REPEATS]]
#include <softly/vulkan.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <random>

#include "harness/gradient_reference.hpp"
#include "vulkan/runtime/own_device.hpp"

namespace softly::bench {
namespace {

using namespace vulkan;

constexpr uint32_t kCopyCode[] = {
#include "copy.inc"
};
constexpr size_t kCopyGroupBytes = 16 << 10;

/// The input repeats after this many elements, a prime.
constexpr int64_t kPeriod = 1000003;

/// A masked softmax is attention's: it has a scale, and an f16 bias that the heads share. A capped one has a
/// softcap too, and so takes the general kernel.
enum class Work : uint8_t { softmax, masked, capped, gradient };
constexpr std::array kWorkNames{"softmax", "masked", "capped", "gradient"};
constexpr int64_t kHeads = 16;
constexpr double kScale = 0.125;

bool has_bias(Work work) { return work == Work::masked || work == Work::capped; }
double softcap_of(Work work) { return work == Work::capped ? 30 : 0; }

/// [outer, length, inner], along the middle axis.
struct Case {
  int64_t length;
  int64_t inner;
  int target;  // softmax's share of a copy's speed, in percent
};

constexpr auto kCases = std::to_array<Case>({{32, 1, 85},
                                             {77, 1, 75},
                                             {128, 1, 85},
                                             {197, 1, 75},
                                             {577, 1, 75},
                                             {1024, 1, 85},
                                             {1500, 1, 75},
                                             {4096, 1, 85},
                                             {8192, 1, 85},
                                             {16384, 1, 80},
                                             {21841, 1, 80},
                                             {32768, 1, 80},
                                             {50257, 1, 62},
                                             {131072, 1, 62},
                                             {262144, 1, 62},
                                             {21, 512 * 512, 75},
                                             {150, 128 * 128, 75}});

class Bench {
 public:
  Bench(int64_t elements, int repeats) : elements_(elements), repeats_(repeats) {
    queries_.create(find<PFN_vkCreateQueryPool>("vkCreateQueryPool"),
                    VkQueryPoolCreateInfo{VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, nullptr, 0,
                                          VK_QUERY_TYPE_TIMESTAMP, 2, 0},
                    "vkCreateQueryPool");
    device_.context().create_pipeline(copy_, kCopyCode, nullptr);
    const VkPhysicalDeviceProperties& properties = device_.context().properties().general;
    if (!properties.limits.timestampComputeAndGraphics)
      throw std::runtime_error("the device has no timestamps");
    std::printf(
        "%s%s\n\n", properties.deviceName,
        properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? ": a CPU, so these times mean nothing" : "");
    std::puts(
        "| Work | Type | Shape, along axis 1 | softly, µs | Copy, µs | Share of the copy's speed | Target |");
    std::puts("|---|---|---|---|---|---|---|");
  }

  void run(Work work, Dtype dtype) {
    fill(x_, dtype);
    if (has_bias(work)) fill(third_, Dtype::f16);
    warm_up(work, dtype);
    for (const Case& shape : kCases) {
      const int64_t outer = outer_of(work, shape);
      if (outer == 0) continue;
      if (work == Work::gradient) device_.run(recorder(Work::softmax, dtype, shape));
      const double ours = microseconds(recorder(work, dtype, shape));
      for (const int64_t row : {int64_t{0}, outer * shape.inner - 1}) check_row(work, dtype, shape, row);
      const double copy = copy_microseconds(outer * shape.length * shape.inner * core::size_of(dtype));
      std::printf("| %s | %s | [%ld, %ld, %ld] | %.1f | %.1f | %.0f%% | %s |\n", kWorkNames[size_t(work)],
                  core::name_of(dtype), outer, shape.length, shape.inner, ours, copy, 100 * copy / ours,
                  work == Work::softmax ? (std::to_string(shape.target) + "%").c_str() : "");
    }
  }

 private:
  template <class Function>
  [[nodiscard]] Function find(const char* name) const {
    return reinterpret_cast<Function>(instance_.vk().GetDeviceProcAddr(device_.handles().device, name));
  }

  /// A GPU lowers its clock while it waits for a pipeline to compile, and raises it only under load.
  void warm_up(Work work, Dtype dtype) {
    for (const Case& shape : kCases) device_.run(recorder(work, dtype, shape));
    device_.run(recorder(work, dtype, kCases[0]));
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
    while (std::chrono::steady_clock::now() < end) device_.repeat();
  }

  static int64_t heads_of(Work work) { return has_bias(work) ? kHeads : 1; }

  [[nodiscard]] int64_t outer_of(Work work, const Case& shape) const {
    return elements_ / (shape.length * shape.inner) / heads_of(work) * heads_of(work);
  }

  /// x's own values serve as the result's gradient.
  std::function<void(VkCommandBuffer)> recorder(Work work, Dtype dtype, const Case& shape) {
    return [=, this](VkCommandBuffer commands) {
      std::array data{x_.at(0), out_.at(0), third_.at(0)};
      const int64_t heads = heads_of(work);
      const int64_t queries = outer_of(work, shape) / heads;
      const Extents extents{heads, queries, shape.length, shape.inner};
      const View x(&data[0], dtype, extents);
      const View out(&data[1], dtype, extents);
      const Vulkan target{device_.recording(), commands};
      if (work == Work::softmax) {
        softmax(x, out, {.axis = 2}, target);
      } else if (has_bias(work)) {
        const View bias(&data[2], Dtype::f16, {queries, shape.length, shape.inner});
        softmax(x, out, {.axis = 2, .scale = kScale, .softcap = softcap_of(work), .bias = bias}, target);
      } else {
        const View x_gradient(&data[2], dtype, extents);
        softmax_gradient({.out = out, .out_gradient = x, .x_gradient = x_gradient}, {.axis = 2}, target);
      }
    };
  }

  void transfer(const Buffer& to, const Buffer& from, const std::vector<VkBufferCopy>& regions) {
    device_.run([&](VkCommandBuffer commands) {
      vk_.CmdCopyBuffer(commands, from.handle(), to.handle(), regions.size(), regions.data());
    });
  }

  /// With 3 N(0, 1).
  void fill(const Buffer& buffer, Dtype dtype) {
    const size_t size = core::size_of(dtype);
    std::mt19937 random(1);
    for (int64_t i = 0; i < kPeriod; ++i) {
      const test::Bits bits = test::encode(dtype, std::normal_distribution<double>(0, 3)(random));
      std::memcpy(staging_.mapped() + i * size, &bits, size);
    }
    std::vector<VkBufferCopy> regions;
    for (int64_t at = 0; at < elements_; at += kPeriod)
      regions.push_back({0, at * size, std::min(kPeriod, elements_ - at) * size});
    transfer(buffer, staging_, regions);
  }

  test::Row fetch_row(const Buffer& from, Dtype dtype, const Case& shape, int64_t row) {
    const size_t size = core::size_of(dtype);
    const int64_t first = row / shape.inner * shape.length * shape.inner + row % shape.inner;
    const int64_t run = shape.inner == 1 ? shape.length : 1;
    std::vector<VkBufferCopy> regions;
    for (int64_t j = 0; j < shape.length; j += run)
      regions.push_back({(first + j * shape.inner) * size, j * size, run * size});
    transfer(staging_, from, regions);
    test::Row values;
    for (int64_t j = 0; j < shape.length; ++j) {
      test::Bits bits = 0;
      std::memcpy(&bits, staging_.mapped() + j * size, size);
      values.push_back(test::decode(dtype, bits));
    }
    return values;
  }

  void check_row(Work work, Dtype dtype, const Case& shape, int64_t row) {
    test::RowInput input{.dtype = dtype, .x = fetch_row(x_, dtype, shape, row)};
    if (has_bias(work)) {
      input.scale = kScale;
      input.softcap = softcap_of(work);
      input.bias = fetch_row(third_, Dtype::f16, shape, row % (outer_of(work, shape) / kHeads * shape.inner));
    }
    const test::Row y = fetch_row(out_, dtype, shape, row);
    const test::Row got = work == Work::gradient ? fetch_row(third_, dtype, shape, row) : y;
    const test::Reference<double> forward(input);
    const test::GradientReference<double> backward(Operation::softmax, input, forward, y, input.x);
    for (int64_t j = 0; j < shape.length; ++j) {
      const auto expected = work == Work::gradient ? backward.of_x(j, backward.of_logit(j))
                                                   : forward.expected(Operation::softmax, j);
      if (!expected.accepts(dtype, got[j]))
        throw std::runtime_error("a result is outside the promised bound");
    }
  }

  /// The faster of the copy shader and vkCmdCopyBuffer.
  double copy_microseconds(size_t bytes) {
    const Limits limits = device_.context().properties().limits();
    const size_t most =
        std::bit_floor(std::min<size_t>(limits.binding_bytes, limits.groups_across * kCopyGroupBytes));
    bytes -= bytes % 16;
    std::vector<Dispatch> dispatches;
    for (size_t done = 0; done < bytes; done += most) {
      const size_t count = std::min(most, bytes - done);
      dispatches.push_back({{},
                            {{{x_.handle(), done, count}, {out_.handle(), done, count}}},
                            {uint32_t(core::ceil_div(count, kCopyGroupBytes)), 1}});
    }
    const VkBufferCopy whole{0, 0, bytes};
    return std::min(microseconds([&](VkCommandBuffer commands) {
                      device_.recording()->record(commands, copy_, dispatches);
                    }),
                    microseconds([&](VkCommandBuffer commands) {
                      vk_.CmdCopyBuffer(commands, x_.handle(), out_.handle(), 1, &whole);
                    }));
  }

  /// The median of the submissions after the first.
  double microseconds(const std::function<void(VkCommandBuffer)>& record) {
    device_.run([&](VkCommandBuffer commands) {
      const auto stamp = find<PFN_vkCmdWriteTimestamp>("vkCmdWriteTimestamp");
      find<PFN_vkCmdResetQueryPool>("vkCmdResetQueryPool")(commands, queries_, 0, 2);
      stamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_, 0);
      record(commands);
      stamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, queries_, 1);
    });
    std::vector<uint64_t> ticks;
    for (int i = 0; i < repeats_; ++i) {
      device_.repeat();
      std::array<uint64_t, 2> stamps{};
      check(find<PFN_vkGetQueryPoolResults>("vkGetQueryPoolResults")(
                vk_.device, queries_, 0, 2, sizeof stamps, stamps.data(), sizeof(uint64_t),
                VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
            "vkGetQueryPoolResults");
      ticks.push_back(stamps[1] - stamps[0]);
    }
    std::ranges::sort(ticks);
    return double(ticks[ticks.size() / 2]) * device_.context().properties().general.limits.timestampPeriod /
           1000;
  }

  int64_t elements_;
  int repeats_;
  Instance instance_;
  OwnDevice device_{instance_};
  const DeviceFunctions& vk_ = device_.context().vk();
  Buffer x_{device_.context(), elements_ * sizeof(float), Memory::device};
  Buffer out_{device_.context(), elements_ * sizeof(float), Memory::device};
  Buffer third_{device_.context(), elements_ * sizeof(float), Memory::device};  // the bias, or the gradient
  Buffer staging_{device_.context(), kPeriod * sizeof(float), Memory::host};
  Owned<VkQueryPool> queries_{vk_.device, find<PFN_vkDestroyQueryPool>("vkDestroyQueryPool")};
  Owned<VkPipeline> copy_{vk_.device, vk_.DestroyPipeline};
};

}  // namespace
}  // namespace softly::bench

int main(int argc, char** argv) try {
  const long log2_elements = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 27;
  const long repeats = argc > 2 ? std::strtol(argv[2], nullptr, 10) : 21;
  if (argc > 3 || log2_elements < 5 || log2_elements > 30 || repeats < 1 || repeats > 10000) {
    std::fputs("usage: softly_vulkan_bench [LOG2_ELEMENTS from 5 to 30 [REPEATS from 1 to 10000]]\n", stderr);
    return 2;
  }
  if (!softly::available(softly::Backend::vulkan)) {
    std::puts(softly_last_error());
    return 77;
  }
  using softly::Dtype, softly::bench::Work;
  softly::bench::Bench bench(int64_t{1} << log2_elements, int(repeats));
  for (const Work work : {Work::softmax, Work::masked, Work::capped, Work::gradient}) {
    for (const Dtype dtype : {Dtype::f32, Dtype::f16, Dtype::bf16}) bench.run(work, dtype);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "softly_vulkan_bench: %s\n", error.what());
  return 1;
}
