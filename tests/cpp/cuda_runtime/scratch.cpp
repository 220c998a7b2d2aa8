// The scratch memory of CUDA calls whose target has none, on devices with and without memory pools.
#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <list>
#include <optional>
#include <set>
#include <thread>

#include "cuda/runtime/scratch.hpp"
#include "cuda/runtime/scratch_source.hpp"
#include "cuda_runtime/fixture.hpp"

namespace softly::test {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMiB = 1 << 20;
constexpr size_t kMoreThanAnyDevice = size_t{1} << 42;

/// Takes scratch as a call does, enqueues `work(scratch)`, and says where it was.
template <class Work>
void* with_scratch(cudaStream_t stream, size_t bytes, Work work) {
  const Target target = Cuda{stream};
  const cuda::Context context(*target.c_target());
  const cuda::Scratch scratch(bytes, context);
  work(scratch.data());
  return scratch.data();
}

void* borrow(cudaStream_t stream, size_t bytes) {
  return with_scratch(stream, bytes, [](std::byte* /*scratch*/) {});
}

bool is_allocated(const void* address) {
  cudaPointerAttributes memory{};
  ok(cudaPointerGetAttributes(&memory, address));
  return memory.type == cudaMemoryTypeDevice;
}

/// Holds up a stream while it lives. It gives up in the end, so that a call that waits fails and does not
/// hang.
class Hold {
 public:
  explicit Hold(cudaStream_t stream) : stream_(stream) {
    ok(cudaLaunchHostFunc(
        stream, [](void* hold) { static_cast<Hold*>(hold)->released_.wait_for(20s); }, this));
  }
  ~Hold() {
    release_.set_value();
    cudaStreamSynchronize(stream_);
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

 private:
  cudaStream_t stream_;
  std::promise<void> release_;
  std::future<void> released_ = release_.get_future();
};

class CudaScratch : public testing::Test {
 protected:
  void SetUp() override { require(Backend::cuda); }
  void TearDown() override {
    cuda::pose_without_pools(false);
    cuda::scratch_source = nullptr;
  }
};

/// It reads the pool's own figures, since the device's free memory also moves with other processes.
class CudaScratchPool : public CudaScratch {
 protected:
  void SetUp() override {
    CudaScratch::SetUp();
    if (!IsSkipped() && !HasFailure() && !cuda::scratch_pool(0))
      GTEST_SKIP() << "the device has no memory pools";
  }

  static uint64_t after_waiting(cudaStream_t stream, cudaMemPoolAttr figure) {
    ok(cudaStreamSynchronize(stream));
    uint64_t bytes = 0;
    ok(cudaMemPoolGetAttribute(cuda::scratch_pool(0), figure, &bytes));
    return bytes;
  }
};

TEST_F(CudaScratchPool, KeepsACallsMemoryAcrossAWait) {
  const Stream stream;
  const Job job(kSplitRow);
  ASSERT_GT(job.scratch_bytes(), 0);
  ok(cudaMemPoolTrimTo(cuda::scratch_pool(0), 0));
  job.enqueue({stream});
  EXPECT_GE(after_waiting(stream, cudaMemPoolAttrReservedMemCurrent), job.scratch_bytes());
  EXPECT_EQ(after_waiting(stream, cudaMemPoolAttrUsedMemCurrent), 0);
}

TEST_F(CudaScratchPool, GivesALargeCallsMemoryBackAtAWait) {
  const Stream stream;
  borrow(stream, 1024 * kMiB);
  EXPECT_LT(after_waiting(stream, cudaMemPoolAttrReservedMemCurrent), 512 * kMiB);
}

TEST_F(CudaScratchPool, DoesNotGrowOverTenThousandCalls) {
  const Stream stream;
  const Job job(kSplitRow);
  uint64_t none = 0;
  ok(cudaMemPoolTrimTo(cuda::scratch_pool(0), 0));
  ok(cudaMemPoolSetAttribute(cuda::scratch_pool(0), cudaMemPoolAttrReservedMemHigh, &none));
  const auto most_after = [&](int calls) {
    for (int call = 0; call < calls; ++call) job.enqueue({stream});
    return after_waiting(stream, cudaMemPoolAttrReservedMemHigh);
  };
  const uint64_t most = most_after(10);
  EXPECT_EQ(most_after(10000), most);
  EXPECT_EQ(after_waiting(stream, cudaMemPoolAttrUsedMemCurrent), 0);
}

TEST_F(CudaScratch, WithoutPoolsCallsOfAnySizesReuseAFewBlocksAcrossWaits) {
  cuda::pose_without_pools(true);
  const Stream stream;
  std::set<void*> blocks;
  for (size_t bytes = 1; bytes <= kMiB; bytes += 1000) {
    blocks.insert(borrow(stream, bytes));
    if (bytes % 7 == 0) ok(cudaStreamSynchronize(stream));
  }
  EXPECT_LE(blocks.size(), 20);
  EXPECT_TRUE(std::ranges::all_of(blocks, is_allocated));
}

TEST_F(CudaScratch, WithoutPoolsABlockGoesToAnotherStreamOnlyWhenItsWorkIsDone) {
  constexpr size_t kBytes = 2 * kMiB;  // a size that no other test's graph holds
  cuda::pose_without_pools(true);
  const std::array<Stream, 3> streams;
  borrow(streams[0], 1);  // loading the kernels may wait
  void* block = nullptr;
  {
    const Hold hold(streams[0]);
    block = borrow(streams[0], kBytes);
    EXPECT_EQ(borrow(streams[0], kBytes), block);
    EXPECT_NE(borrow(streams[1], kBytes), block);
  }
  EXPECT_EQ(borrow(streams[2], kBytes), block);
}

TEST_F(CudaScratch, WithoutPoolsIdleBlocksAreFreedWhenMemoryRunsOut) {
  cuda::pose_without_pools(true);
  const Stream stream;
  void* held = nullptr;
  const Graph graph(stream, [&] { held = borrow(stream, 64 * kMiB); });
  void* const idle = borrow(stream, 64 * kMiB);
  ASSERT_TRUE(is_allocated(idle));
  EXPECT_EQ(status_of([&] { borrow(stream, kMoreThanAnyDevice); }), SOFTLY_OUT_OF_MEMORY);
  EXPECT_FALSE(is_allocated(idle));
  EXPECT_TRUE(is_allocated(held));
}

TEST_F(CudaScratch, AGraphsBlockIsItsAloneUntilItsLastInstanceIsDestroyed) {
  constexpr size_t kBytes = 8 * kMiB;  // a size that no other test takes
  const Stream stream;
  void* block = nullptr;
  const auto capture = [&] {
    return Graph(stream, [&] {
      block = with_scratch(stream, kBytes,
                           [&](std::byte* scratch) { ok(cudaMemsetAsync(scratch, 1, kBytes, stream)); });
    });
  };
  std::optional<Instance> instance(std::in_place, capture());
  void* const first = block;
  // CUDA gives blocks back on a thread of its own, some time after their graphs are gone.
  const auto comes_back_within = [&](int tries) {
    for (int i = 0; i < tries; ++i) {
      std::this_thread::sleep_for(20ms);
      capture();
      if (block == first) return true;
    }
    return false;
  };
  EXPECT_FALSE(comes_back_within(10));
  instance->run(stream);
  instance.reset();
  ok(cudaDeviceSynchronize());
  EXPECT_TRUE(comes_back_within(250));
}

TEST_F(CudaScratch, TheThreadsSourceServesCallsWhoseTargetHasNone) {
  struct Source : cuda::ScratchSource {
    void* lend(size_t bytes) override {
      if (exhausted) throw std::bad_alloc();
      return lent.emplace_back(Backend::cuda, bytes).bytes().data();
    }
    bool exhausted = false;
    std::list<Allocation> lent;
  } source;
  const Job job(kSplitRow);
  const std::vector<float> expected = job.expected(1);
  const Allocation own(Backend::cuda, job.scratch_bytes());
  cuda::scratch_source = &source;

  source.exhausted = true;
  EXPECT_EQ(status_of([&] { job.enqueue({}); }), SOFTLY_OUT_OF_MEMORY);
  EXPECT_TRUE(job.untouched());
  EXPECT_NO_THROW(job.enqueue({.scratch = own.bytes().data(), .scratch_size = own.bytes().size()}));
  EXPECT_NO_THROW(Job({100}).enqueue({}));

  source.exhausted = false;
  job.fill(1);
  job.enqueue({});
  EXPECT_TRUE(job.result() == expected);
  ASSERT_EQ(source.lent.size(), 1);
  EXPECT_EQ(source.lent.front().bytes().size(), job.scratch_bytes());
}

/// Its parameter says whether the device poses as one without pools.
class AnyScratch : public CudaScratch, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    CudaScratch::SetUp();
    cuda::pose_without_pools(GetParam());
  }
};

INSTANTIATE_TEST_SUITE_P(Cuda, AnyScratch, testing::Bool(),
                         [](const auto& test) { return test.param ? "without_pools" : "as_it_is"; });

TEST_P(AnyScratch, ManyThreadsOnTheirOwnAndOnSharedStreamsDoNotDisturbEachOther) {
  const std::array<Stream, 2> shared;
  const std::array<cudaStream_t, 4> streams{shared[0], shared[1], cudaStreamPerThread, nullptr};
  std::list<Job> jobs;
  std::vector<std::vector<float>> expected(8);
  for (size_t i = 0; i < expected.size(); ++i) expected[i] = jobs.emplace_back(kSplitRow).expected(i);
  for (int round = 0; round < 5; ++round) {
    std::vector<std::future<void>> threads;
    for (const Job& job : jobs) {
      threads.push_back(
          std::async(std::launch::async, [&job, stream = streams[threads.size() % streams.size()]] {
            for (int call = 0; call < 40; ++call) job.enqueue({stream});
            ok(cudaStreamSynchronize(stream));
          }));
    }
    for (std::future<void>& thread : threads) thread.get();
    for (size_t i = 0; const Job& job : jobs) EXPECT_TRUE(job.result() == expected[i++]);
  }
}

TEST_P(AnyScratch, GrowsWhileItsStreamIsHeldUp) {
  const Stream stream;
  borrow(stream, 1);  // loading the kernels may wait
  const Hold hold(stream);
  for (const size_t bytes : {20 * kMiB, 100 * kMiB}) borrow(stream, bytes);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
}

TEST_P(AnyScratch, RunningOutIsAnErrorAndTheNextCallWorks) {
  const Job job(kSplitRow);
  const std::vector<float> expected = job.expected(1);
  EXPECT_EQ(status_of([] { borrow(nullptr, kMoreThanAnyDevice); }), SOFTLY_OUT_OF_MEMORY);
  job.enqueue({});
  EXPECT_TRUE(job.result() == expected);
}

TEST_P(AnyScratch, ASmallCallsGraphHasOnlyKernelsAndItsCloneOutlivesIt) {
  const Stream stream;
  const Job job(kSplitRow);
  cudaGraph_t clone = nullptr;
  ok(cudaGraphClone(&clone, Graph(stream, [&] { job.enqueue({stream}); })));
  size_t count = 0;
  ok(cudaGraphGetNodes(clone, nullptr, &count));
  std::vector<cudaGraphNode_t> nodes(count);
  ok(cudaGraphGetNodes(clone, nodes.data(), &count));
  for (cudaGraphNode_t node : nodes) {
    cudaGraphNodeType type = cudaGraphNodeTypeEmpty;
    ok(cudaGraphNodeGetType(node, &type));
    EXPECT_EQ(type, cudaGraphNodeTypeKernel);
  }
  const Instance instance(clone);
  ok(cudaGraphDestroy(clone));
  const std::vector<float> expected = job.expected(1);
  instance.run(stream);
  EXPECT_TRUE(job.result() == expected);
}

TEST_P(AnyScratch, ALargeCallsGraphHasItsMemoryOnEachRun) {
  constexpr size_t kBytes = 20 * kMiB;
  const Stream stream;
  const Allocation out(Backend::cuda, 1);
  std::byte* const last = out.bytes().data();
  const Instance instance(Graph(stream, [&] {
    with_scratch(stream, kBytes, [&](std::byte* scratch) {
      ok(cudaMemsetAsync(scratch, 7, kBytes, stream));
      ok(cudaMemcpyAsync(last, scratch + kBytes - 1, 1, cudaMemcpyDeviceToDevice, stream));
    });
  }));
  for (int run = 0; run < 2; ++run) {
    char value = 0;
    copy(Backend::cuda, last, &value, 1);
    instance.run(stream);
    copy(Backend::cuda, &value, last, 1);
    EXPECT_EQ(value, 7);
  }
}

TEST_P(AnyScratch, ACallLeavesAnotherStreamsCaptureIntact) {
  const std::array<Stream, 2> streams;
  const Job job(kSplitRow);
  const std::vector<float> expected = job.expected(1);
  EXPECT_NO_THROW(Graph(streams[0], [&] {
    job.enqueue({streams[1]});
    borrow(streams[1], 200 * kMiB);
  }));
  EXPECT_TRUE(job.result() == expected);
}

TEST_P(AnyScratch, TheFirstCallOfAProcessMayBeCaptured) {
  expect_in_new_process([] {
    const Stream stream;
    const Job job(kSplitRow);
    Instance(Graph(stream, [&] { job.enqueue({stream}); })).run(stream);
    const std::vector<float> replayed = job.result();
    return replayed == job.expected(0);
  });
}

TEST_P(AnyScratch, CallsWorkAfterAResetOfTheDevice) {
  expect_in_new_process([] {
    const std::vector<float> before = Job(kSplitRow).expected(1);
    ok(cudaDeviceReset());
    borrow(nullptr, 1);  // as the first to meet the device again
    return Job(kSplitRow).expected(1) == before;
  });
}

}  // namespace
}  // namespace softly::test
