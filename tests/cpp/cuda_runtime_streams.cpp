// How the CUDA back end lives with its caller: streams, graphs, scratch memory and running out of it.
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <atomic>

#include "cuda/runtime.hpp"
#include "harness/conformance.hpp"

namespace softly::test {
namespace {

void ok(cudaError_t result) { cuda::check(result, "testing"); }

class Stream {
 public:
  Stream() { ok(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  ~Stream() { cudaStreamDestroy(stream_); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  operator cudaStream_t() const { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
};

/// An f32 input and output on the device. The conformance suite vouches for the plain call's results.
class Job {
 public:
  explicit Job(const Geometry& geometry)
      : call_(geometry.call(Dtype::f32)),
        count_(size_t(count_of(call_.shape))),
        x_(Backend::cuda, count_ * 4),
        out_(Backend::cuda, count_ * 4) {
    fill(0);
  }

  /// Gives the input new values, and clears the output.
  void fill(uint64_t seed) const {
    const Row values = random_row(int64_t(count_), seed);
    const std::vector<float> floats(values.begin(), values.end());
    ok(cudaMemcpy(x_.bytes().data(), floats.data(), count_ * 4, cudaMemcpyHostToDevice));
    ok(cudaMemset(out_.bytes().data(), 0, count_ * 4));
    ok(cudaDeviceSynchronize());
  }

  void enqueue(const Cuda& where) const { softmax(x(), out(), call_.options, where); }
  [[nodiscard]] size_t scratch_bytes() const {
    return scratch_size(Operation::softmax, x(), out(), call_.options, Cuda{});
  }

  [[nodiscard]] std::vector<float> result() const {
    std::vector<float> floats(count_);
    ok(cudaDeviceSynchronize());
    ok(cudaMemcpy(floats.data(), out_.bytes().data(), count_ * 4, cudaMemcpyDeviceToHost));
    return floats;
  }

  /// What a plain call gives for that seed. It leaves the job ready for the same again.
  [[nodiscard]] std::vector<float> expected(uint64_t seed) const {
    fill(seed);
    enqueue({});
    std::vector<float> floats = result();
    fill(seed);
    return floats;
  }

  [[nodiscard]] bool untouched() const { return result() == std::vector<float>(count_); }

 private:
  [[nodiscard]] ConstView x() const { return call_.x_view(x_.bytes().data()); }
  [[nodiscard]] View out() const {
    return call_.out_view({Operation::softmax, Dtype::f32}, out_.bytes().data());
  }

  Call call_;
  size_t count_;
  Allocation x_;
  Allocation out_;
};

constexpr Geometry kSplitRow{1 << 20};

template <class Body>
softly_status status_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.status();
  }
  return SOFTLY_OK;
}

class CudaRuntime : public testing::Test {
 protected:
  void SetUp() override { require(Backend::cuda); }
  static std::vector<Geometry> strategies() { return every_strategy(Backend::cuda, Dtype::f32); }
};

TEST_F(CudaRuntime, ACapturedGraphReplaysOnNewValues) {
  const Stream stream;
  for (const Geometry& geometry : strategies()) {
    const Job job(geometry);
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    job.enqueue({stream});
    ok(cudaStreamEndCapture(stream, &graph));
    EXPECT_TRUE(job.untouched());
    ok(cudaGraphInstantiate(&executable, graph));
    for (const uint64_t seed : {1, 2}) {
      const std::vector<float> expected = job.expected(seed);
      ok(cudaGraphLaunch(executable, stream));
      EXPECT_TRUE(job.result() == expected) << geometry.length << " by " << geometry.inner;
    }
    ok(cudaGraphExecDestroy(executable));
    ok(cudaGraphDestroy(graph));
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

TEST_F(CudaRuntime, DeviceMemoryDoesNotGrowOverTenThousandCalls) {
  const Stream stream;
  const Job job(kSplitRow);
  ASSERT_GT(job.scratch_bytes(), 0);
  // The pool's own figures, since the device's free memory also moves with other processes.
  cudaMemPool_t pool = nullptr;
  ok(cudaDeviceGetMemPool(&pool, 0));
  const auto after_calls = [&](int calls, cudaMemPoolAttr attribute) {
    for (int call = 0; call < calls; ++call) job.enqueue({stream});
    ok(cudaStreamSynchronize(stream));
    uint64_t bytes = 0;
    ok(cudaMemPoolGetAttribute(pool, attribute, &bytes));
    return bytes;
  };
  const uint64_t most = after_calls(10, cudaMemPoolAttrReservedMemHigh);
  EXPECT_EQ(after_calls(10000, cudaMemPoolAttrReservedMemHigh), most);
  EXPECT_EQ(after_calls(1, cudaMemPoolAttrUsedMemCurrent), 0);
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
