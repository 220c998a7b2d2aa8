// How the CUDA back end lives with its caller: streams, graphs, the caller's memory and running out of
// memory.
#include <atomic>

#include "cuda_runtime/fixture.hpp"

namespace softly::test {
namespace {

class CudaRuntime : public testing::Test {
 protected:
  void SetUp() override { require(Backend::cuda); }
  static std::vector<Geometry> strategies() { return every_strategy(Backend::cuda, Dtype::f32); }
};

TEST_F(CudaRuntime, ACapturedGraphReplaysOnNewValues) {
  const Stream stream;
  for (const Geometry& geometry : strategies()) {
    const Job job(geometry);
    const Instance instance(Graph(stream, [&] { job.enqueue({stream}); }));
    EXPECT_TRUE(job.untouched());
    for (const uint64_t seed : {1, 2}) {
      const std::vector<float> expected = job.expected(seed);
      instance.run(stream);
      EXPECT_TRUE(job.result() == expected) << geometry.length << " by " << geometry.inner;
    }
  }
}

TEST_F(CudaRuntime, TwoStreamsRunAtOnceWithoutSharingScratch) {
  const std::array<Stream, 2> streams;
  for (const Geometry& geometry : strategies()) {
    const std::array<Job, 2> jobs{Job(geometry), Job(geometry)};
    const std::array expected{jobs[0].expected(1), jobs[1].expected(2)};
    for (int call = 0; call < 40; ++call) jobs[call % 2].enqueue({streams[call % 2]});
    EXPECT_TRUE(jobs[0].result() == expected[0] && jobs[1].result() == expected[1])
        << geometry.length << " by " << geometry.inner;
  }
}

TEST_F(CudaRuntime, ACallReturnsWhileItsStreamIsHeldUp) {
  const Stream stream;
  const Job job(kSplitRow);
  const std::vector<float> expected = job.expected(1);
  std::atomic<bool> released = false;
  ok(cudaLaunchHostFunc(
      stream, [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); }, &released));
  EXPECT_NO_THROW(job.enqueue({stream}));
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  released = true;
  released.notify_all();
  EXPECT_TRUE(job.result() == expected);
}

TEST_F(CudaRuntime, TheCallersScratchIsUsedAndChecked) {
  const Job job(kSplitRow);
  const std::vector<float> expected = job.expected(1);
  const size_t bytes = job.scratch_bytes();
  const Allocation scratch(Backend::cuda, bytes);
  std::byte* const data = scratch.bytes().data();
  EXPECT_EQ(status_of([&] { job.enqueue({.scratch = data, .scratch_size = bytes - 1}); }), SOFTLY_BAD_VALUE);
  EXPECT_EQ(status_of([&] { job.enqueue({.scratch = data + 8, .scratch_size = bytes}); }), SOFTLY_BAD_VALUE);
  EXPECT_TRUE(job.untouched());
  job.enqueue({.scratch = data, .scratch_size = bytes});
  EXPECT_TRUE(job.result() == expected);
}

TEST_F(CudaRuntime, RunningOutOfMemoryIsAnErrorAndTheNextCallWorks) {
  // One value, broadcast so far that its pieces' states outgrow any device.
  const Allocation memory(Backend::cuda, 1 << 20);
  const auto* const value = reinterpret_cast<const float*>(memory.bytes().data());
  auto* const results = reinterpret_cast<float*>(memory.bytes().data()) + 1;
  try {
    logsumexp(view(value, {1 << 16, int64_t{1} << 36}, {0, 0}), view(results, {1 << 16}), {}, Cuda{});
    ADD_FAILURE() << "the call found its scratch memory";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), SOFTLY_OUT_OF_MEMORY);
    EXPECT_TRUE(std::string(error.what()).starts_with("out of device memory")) << error.what();
  }
  const Job job(kSplitRow);
  job.enqueue({});
  EXPECT_FALSE(job.untouched());
}

TEST_F(CudaRuntime, MorePiecesThanAGridHoldsAreRefusedNotWrapped) {
  const Allocation memory(Backend::cuda, 64);
  auto* const floats = reinterpret_cast<float*>(memory.bytes().data());
  const Cuda boundless{.scratch = floats + 4, .scratch_size = SIZE_MAX};  // never reached
  for (const int64_t length : {int64_t{1} << 44, int64_t{1} << 45, (int64_t{1} << 45) + 8192}) {
    EXPECT_EQ(
        status_of([&] { logsumexp(view(floats, {length}, {0}), view(floats + 1, {1}), {}, boundless); }),
        SOFTLY_BAD_VALUE);
  }
}

TEST_F(CudaRuntime, ADeviceThatDoesNotExistIsRefused) {
  const Job job({100});
  EXPECT_EQ(status_of([&] { job.enqueue({.device = cuda::count_devices()}); }), SOFTLY_BAD_VALUE);
  EXPECT_TRUE(job.untouched());
}

TEST_F(CudaRuntime, HostMemoryIsRefusedUnlessTheDeviceReachesIt) {
  int reaches = 0;
  ok(cudaDeviceGetAttribute(&reaches, cudaDevAttrPageableMemoryAccess, 0));
  std::vector<float> row(4);
  const softly_status status =
      status_of([&] { softmax(view(row.data(), {4}), view(row.data(), {4}), {}, Cuda{}); });
  ok(cudaDeviceSynchronize());
  EXPECT_EQ(status, reaches ? SOFTLY_OK : SOFTLY_BAD_VALUE);
  EXPECT_EQ(row[0], reaches ? 0.25F : 0.F);
}

}  // namespace
}  // namespace softly::test
