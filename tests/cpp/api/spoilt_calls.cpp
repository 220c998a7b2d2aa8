// Every function of the C interface meets seeded bad arguments, also from many threads at once.
#include <gtest/gtest.h>
#include <softly/vulkan.h>

#include <thread>

#include "api/entry_points.hpp"

namespace softly::test {
namespace {

/// Makes the call, and holds a failure to its promises: a message of its own, and nothing written.
softly_status attempt(const std::function<softly_status()>& call, const Spoiler& spoiler,
                      const std::string& edits) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the call writes it
  const auto before = spoiler.memory();
  softly_set_num_threads(-1);
  const std::string stale = softly_last_error();
  const softly_status status = call();
  if (status == SOFTLY_OK) return status;
  const std::string message = softly_last_error();
  EXPECT_TRUE(status == SOFTLY_BAD_TYPE || status == SOFTLY_BAD_VALUE || status == SOFTLY_UNAVAILABLE)
      << edits << "gave " << status << ": " << message;
  EXPECT_TRUE(!message.empty() && message != stale) << edits << "left no message";
  EXPECT_TRUE(spoiler.memory() == before) << edits << "wrote before: " << message;
  return status;
}

void expect_refusal(const EntryPoint& entry, int seed) {
  Spoiler spoiler(seed, entry.plans);
  const auto call = entry.prepare(spoiler);
  const std::string edits = spoiler.spoil();
  EXPECT_NE(attempt(call, spoiler, edits), SOFTLY_OK) << entry.name << " accepted: " << edits;
}

auto memory_after(const EntryPoint& entry, int seed) {
  Spoiler spoiler(seed, entry.plans);
  EXPECT_EQ(entry.prepare(spoiler)(), SOFTLY_OK) << entry.name << ": " << softly_last_error();
  return spoiler.memory();
}

class SpoiltCall : public testing::TestWithParam<size_t> {
 protected:
  static constexpr int kSeeds = 500;
  const EntryPoint& entry = entry_points()[GetParam()];
};

TEST_P(SpoiltCall, IsRefusedWithAMessageAndWritesNothing) {
  memory_after(entry, 0);
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) expect_refusal(entry, seed);
}

/// The sanitizers watch over those that succeed.
TEST_P(SpoiltCall, WithOddArgumentsSucceedsOrWritesNothing) {
  int successes = 0;
  for (int seed = 0; seed < kSeeds && !HasFailure(); ++seed) {
    Spoiler spoiler(seed, entry.plans);
    const auto call = entry.prepare(spoiler);
    const std::string edits = spoiler.change();
    successes += attempt(call, spoiler, edits) == SOFTLY_OK;
  }
  EXPECT_GT(successes, 0);
}

INSTANTIATE_TEST_SUITE_P(, SpoiltCall, testing::Range<size_t>(0, entry_points().size()),
                         [](const auto& each) { return entry_points()[each.param].name; });

TEST(SpoiltCalls, DoNotDisturbTheValidCallsOfOtherThreads) {
  const auto run = [](int thread) {
    std::vector<std::decay_t<decltype(Spoiler(0, false).memory())>> results;
    for (int seed = 4 * thread; seed < 4 * thread + 4; ++seed) {
      for (const EntryPoint& entry : entry_points()) {
        expect_refusal(entry, seed);
        const auto memory = memory_after(entry, seed);
        const std::string_view name = entry.name;  // a text's address is each thread's own
        if (!name.starts_with("softly_explain") && name != "softly_backend_info") results.push_back(memory);
      }
    }
    return results;
  };
  std::array<decltype(run(0)), 8> together;
  {
    std::array<std::jthread, together.size()> threads;
    for (size_t i = 0; i < threads.size(); ++i)
      threads[i] = std::jthread([&, i] { together[i] = run(int(i)); });
  }
  for (size_t i = 0; i < together.size(); ++i) EXPECT_TRUE(together[i] == run(int(i))) << "thread " << i;
}

/// These have no valid call without a device.
TEST(SpoiltCalls, OfVulkansObjectsAreRefused) {
  for (int seed = 0; seed < 100; ++seed) {
    Spoiler s(seed, false);
    auto*& device = s.sized(softly_default_vulkan_device, true);
    auto**& context = s.answer<softly_vulkan_context*>();
    auto**& recording = s.answer<softly_vulkan_recording*>();
    const int32_t& dtype = s.refuses(s.keep<int32_t>(SOFTLY_F32), {0, 8, INT32_MIN});
    const std::string edits = s.spoil();
    for (const auto& call : std::vector<std::function<softly_status()>>{
             [&] { return softly_vulkan_create_context(device, context); },
             [&] { return softly_vulkan_prepare(nullptr, dtype, dtype); },
             [&] { return softly_vulkan_create_recording(nullptr, recording); },
             [] { return softly_vulkan_reset_recording(nullptr); }}) {
      EXPECT_NE(attempt(call, s, edits), SOFTLY_OK) << edits;
    }
  }
  softly_vulkan_destroy_recording(nullptr);
  softly_vulkan_destroy_context(nullptr);
}

}  // namespace
}  // namespace softly::test
