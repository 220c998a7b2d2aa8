// How the CUDA back end treats the driver's contexts: it creates none that it does not need, and runs in
// green ones.
#include <softly/softly.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <future>
#include <limits>

#include "cuda/runtime/context.hpp"
#include "cuda/runtime/memory.hpp"
#include "cuda_runtime/fixture.hpp"
#include "harness/operand.hpp"

namespace softly::test {
namespace {

CUdevice handle_of(int device) {
  CUdevice handle = 0;
  ok(SOFTLY_DRIVER(cuDeviceGet, 2000)(&handle, device));
  return handle;
}

bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  ok(SOFTLY_DRIVER(cuDevicePrimaryCtxGetState, 7000)(handle_of(device), &flags, &active));
  return active != 0;
}

CUcontext current_context() {
  CUcontext context = nullptr;
  ok(SOFTLY_DRIVER(cuCtxGetCurrent, 4000)(&context));
  return context;
}

class CudaContexts : public testing::Test {
 protected:
  void SetUp() override { require(Backend::cuda); }
};

TEST_F(CudaContexts, DescribingTheDevicesCreatesNone) {
  expect_in_new_process([] {
    backend_info(Backend::cuda);
    for (int device = 0; device < cuda::count_devices(); ++device) {
      if (has_context(device)) return false;
    }
    return true;
  });
}

// The two steps with which a call changes devices, on a machine that may have only one.
TEST_F(CudaContexts, ASwitchLeavesAThreadThatHadNoneWithNone) {
  expect_in_new_process([] {
    if (cuda::current_device() != 0 || has_context(0)) return false;
    for (int use = 0; use < 2; ++use) {
      const cuda::CurrentContext current(cuda::primary_context(0));
      const Job job(kSplitRow);
      job.enqueue({});
      if (job.untouched()) return false;
    }
    return current_context() == nullptr && has_context(0);
  });
}

TEST_F(CudaContexts, AProcessThatUsesOnlyTheSecondDeviceHasNoneOnTheFirst) {
  if (cuda::count_devices() < 2) GTEST_SKIP() << "this needs two devices";
  expect_in_new_process([] {
    std::array<float, 4> row{};
    auto* const data = static_cast<float*>(cuda::allocate(1, sizeof row));
    cuda::copy(1, data, row.data(), sizeof row, nullptr);
    softmax(view(data, {4}), view(data, {4}), {}, Cuda{.device = 1});
    cuda::copy(1, row.data(), data, sizeof row, nullptr);
    cuda::synchronize(1, nullptr);
    cuda::release(1, data);
    return row[0] == 0.25F && !has_context(0) && current_context() == nullptr && cuda::current_device() == 0;
  });
}

TEST_F(CudaContexts, AThreadThatIsNewToCudaCanCall) {
  const Job job(kSplitRow);
  const std::vector<float> expected = job.expected(1);
  std::async(std::launch::async, [&] { job.enqueue({}); }).get();
  EXPECT_TRUE(job.result() == expected);
}

/// The least share of device 0 that these flags allow, and a stream in it.
class GreenContext {
 public:
  explicit GreenContext(unsigned flags) {
    ok(cudaSetDevice(0));
    CUdevResource all{};
    CUdevResource share{};
    CUdevResource rest{};
    unsigned shares = 1;
    CUdevResourceDesc description = nullptr;
    ok(SOFTLY_DRIVER(cuDeviceGetDevResource, 12040)(handle_of(0), &all, CU_DEV_RESOURCE_TYPE_SM));
    ok(SOFTLY_DRIVER(cuDevSmResourceSplitByCount, 12040)(&share, &shares, &all, &rest, flags, 2));
    ok(SOFTLY_DRIVER(cuDevResourceGenerateDesc, 12040)(&description, &share, 1));
    ok(SOFTLY_DRIVER(cuGreenCtxCreate, 12040)(&green_, description, handle_of(0),
                                              CU_GREEN_CTX_DEFAULT_STREAM));
    ok(SOFTLY_DRIVER(cuCtxFromGreenCtx, 12040)(&context, green_));
    ok(SOFTLY_DRIVER(cuGreenCtxStreamCreate, 12050)(&stream, green_, CU_STREAM_NON_BLOCKING, 0));
  }
  ~GreenContext() {
    cudaStreamDestroy(stream);
    destroy_(green_);
  }
  GreenContext(const GreenContext&) = delete;
  GreenContext& operator=(const GreenContext&) = delete;

  CUcontext context = nullptr;
  cudaStream_t stream = nullptr;

 private:
  PFN_cuGreenCtxDestroy_v12040 destroy_ = SOFTLY_DRIVER(cuGreenCtxDestroy, 12040);
  CUgreenCtx green_ = nullptr;
};

int cluster_size_on(cudaStream_t stream) {
  const Target target = Cuda{stream};
  return cuda::Context(*target.c_target()).limits.cluster_size;
}

/// Smaller clusters add in another order. Each result is within the error bound, so they differ by at most
/// twice that.
bool agree(const std::vector<float>& got, const std::vector<float>& wanted) {
  return std::ranges::equal(got, wanted, [](float a, float b) {
    return std::abs(a - b) <= 1e-4F * b + 2 * std::numeric_limits<float>::min();
  });
}

/// Its parameter is the flags with which the device is split.
class SmallGreenContext : public CudaContexts, public testing::WithParamInterface<unsigned> {};

INSTANTIATE_TEST_SUITE_P(Cuda, SmallGreenContext,
                         testing::Values(0U, unsigned{CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}),
                         [](const auto& test) { return test.param == 0 ? "coscheduled" : "scattered"; });

TEST_P(SmallGreenContext, HasSmallerClustersAndLeavesTheWholeDeviceItsOwn) {
  const int whole = cluster_size_on(nullptr);
  if (whole == 1) GTEST_SKIP() << "the device has no clusters";
  const GreenContext green(GetParam());
  EXPECT_LE(cluster_size_on(green.stream), cuda::kPortableClusterSize);
  EXPECT_EQ(cluster_size_on(nullptr), whole);
  if (cuda::attribute(cudaDevAttrComputeCapabilityMajor, 0) == 9 &&
      cuda::attribute(cudaDevAttrMultiProcessorCount, 0) == 132) {
    EXPECT_EQ(whole, 16) << "on a whole H100 or H200";
  }
}

TEST_P(SmallGreenContext, RunsRowsAndColumnsOfEveryClusterSize) {
  const GreenContext green(GetParam());
  for (const Geometry geometry :
       {Geometry{100}, {16384}, {50257}, {131072}, {262144}, kSplitRow, {2048, 256}, {8192, 256}}) {
    SCOPED_TRACE(testing::Message() << geometry.length << " by " << geometry.inner);
    const Job job(geometry);
    const std::vector<float> expected = job.expected(1);
    job.enqueue({green.stream});
    ok(cudaStreamSynchronize(green.stream));
    const std::vector<float> direct = job.result();
    EXPECT_TRUE(agree(direct, expected));

    job.fill(1);
    {
      const cuda::CurrentContext current(green.context);
      job.enqueue({});
      ok(cudaStreamSynchronize(nullptr));
    }
    EXPECT_TRUE(job.result() == direct) << "on the null stream";

    job.fill(1);
    Instance(Graph(green.stream, [&] { job.enqueue({green.stream}); })).run(green.stream);
    EXPECT_TRUE(job.result() == direct) << "in a graph";
  }
}

TEST_P(SmallGreenContext, DrawsTheSameTokensAndScoresThemAlike) {
  constexpr int64_t kRows = 2;
  constexpr int64_t kLength = 262144;
  const GreenContext green(GetParam());
  const Operand logits(Backend::cuda, Dtype::f32, {kRows, kLength}, random_row(kRows * kLength, 1));
  const auto run = [&](cudaStream_t stream) {
    Operand tokens(Backend::cuda, Dtype::i64, {kRows});
    Operand loss(Backend::cuda, Dtype::f32, {});
    sample(logits.view(), tokens.view(), {.top_p = 0.9, .seed = 7, .step = 0}, Cuda{stream});
    cross_entropy({logits.view(), tokens.view(), loss.view()}, {}, Cuda{stream});
    ok(cudaStreamSynchronize(stream));
    return std::pair(tokens.collect(), loss.collect()[0]);
  };
  const auto [tokens, loss] = run(green.stream);
  const auto [wanted_tokens, wanted_loss] = run(nullptr);
  EXPECT_EQ(tokens, wanted_tokens);
  EXPECT_NEAR(loss, wanted_loss, 1e-4);
}

}  // namespace
}  // namespace softly::test
