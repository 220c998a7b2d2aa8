// Counts the cycles of one selection inside a kernel, beside the same job composed from CUB. Each selection's
// logits depend on the token before, as in a decoder, so this is its latency.
//
// Usage: softly_select_bench
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <softly/device/group.cuh>

#include <algorithm>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <vector>

namespace softly::bench {
namespace {

constexpr int kSteps = 2000;
constexpr int kRows = 4;  // of logits, among which the last token chooses
constexpr int kLongest = 1024;
constexpr double kTarget = 1.3;

struct Memory {
  float logits[kRows][kLongest];
  float uniforms[kSteps];
  int tokens[kSteps];
  long long cycles;
};

template <int Threads, int Items>
struct Softly {
  using Scratch = typename device::Group<Threads>::Scratch;

  static __device__ int select(Scratch& scratch, const float (&z)[Items], float uniform) {
    return device::Group<Threads>(scratch, int(threadIdx.x), 0).select(z, uniform);
  }
};

/// With the sampler's integer weights, or with floats, which give no exact token. It handles no special
/// values.
template <class Weight, int Threads, int Items>
struct Composed {
  using Reduce = cub::BlockReduce<float, Threads, cub::BLOCK_REDUCE_WARP_REDUCTIONS>;
  using Scan = cub::BlockScan<Weight, Threads, cub::BLOCK_SCAN_WARP_SCANS>;

  struct Scratch {
    typename Reduce::TempStorage reduce;
    typename Scan::TempStorage scan;
    float max;
    int token;
  };

  static __device__ int select(Scratch& scratch, float (&z)[Items], float uniform) {
    const float max = Reduce(scratch.reduce).Reduce(z, [](float a, float b) { return fmaxf(a, b); });
    if (threadIdx.x == 0) scratch.max = max;
    __syncthreads();  // only the first thread has the maximum

    Weight running[Items];
    Weight own = 0;
    for (int i = 0; i < Items; ++i) {
      if constexpr (std::is_same_v<Weight, float>) {
        running[i] = own += __expf(z[i] - scratch.max);
      } else {
        running[i] = own += detail::Weigher(scratch.max, 1).weight(z[i]);
      }
    }
    Weight before = 0;
    Weight total = 0;
    Scan(scratch.scan).ExclusiveSum(own, before, total);
    Weight point = 0;
    if constexpr (std::is_same_v<Weight, float>) {
      point = uniform * total;
    } else {
      point = detail::point_from_uniform(uniform, total);
    }
    int token = int(threadIdx.x) * Items;
    for (int i = 0; i < Items - 1; ++i) token += running[i] <= point - before ? 1 : 0;
    if (point >= before && point - before < own) scratch.token = token;
    __syncthreads();  // only one thread has the token
    return scratch.token;
  }
};

/// What the loop costs by itself.
template <int Threads, int Items>
struct Nothing {
  struct Scratch {};

  static __device__ int select(Scratch& /*scratch*/, const float (&z)[Items], float uniform) {
    return __float_as_int(z[0]) ^ __float_as_int(uniform);
  }
};

template <class Selector, int Threads, int Items>
__global__ void __launch_bounds__(Threads) decode(Memory* memory) {
  __shared__ typename Selector::Scratch scratch;
  __shared__ __align__(16) float logits[kRows][Threads * Items];
  __shared__ float uniforms[kSteps];
  __shared__ int tokens[kSteps];
  for (int i = int(threadIdx.x); i < kRows * Threads * Items; i += Threads)
    logits[i % kRows][i / kRows] = memory->logits[i % kRows][i / kRows];
  for (int i = int(threadIdx.x); i < kSteps; i += Threads) uniforms[i] = memory->uniforms[i];
  __syncthreads();  // threads read what others have copied

  const long long start = clock64();
  int token = 0;
#pragma unroll 1
  for (int step = 0; step < kSteps; ++step) {
    float z[Items];
    for (int i = 0; i < Items; ++i) z[i] = logits[unsigned(token) % kRows][threadIdx.x * Items + i];
    token = Selector::select(scratch, z, uniforms[step]);
    if (threadIdx.x == 0) tokens[step] = token;
  }
  if (threadIdx.x != 0) return;
  memory->cycles = clock64() - start;
  for (int step = 0; step < kSteps; ++step) memory->tokens[step] = tokens[step];
}

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorString(result));
}

class Bench {
 public:
  Bench() {
    std::mt19937 random(1);
    for (auto& row : host_[0].logits)
      std::generate_n(row, kLongest, [&] { return std::normal_distribution<float>(0, 3)(random); });
    std::generate_n(host_[0].uniforms, kSteps, [&] { return std::generate_canonical<float, 24>(random); });
    check(cudaMalloc(&memory_, sizeof(Memory)));
    check(cudaMemcpy(memory_, host_.data(), sizeof(Memory), cudaMemcpyHostToDevice));
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;
  ~Bench() { cudaFree(memory_); }

  template <int Length, int Threads>
  void run() {
    constexpr int kItems = Length / Threads;
    const double loop = cycles<Nothing<Threads, kItems>, Threads, kItems>();
    const double floats = cycles<Composed<float, Threads, kItems>, Threads, kItems>() - loop;
    const double composed = cycles<Composed<uint64_t, Threads, kItems>, Threads, kItems>() - loop;
    const std::vector<int> theirs(host_[0].tokens, host_[0].tokens + kSteps);
    const double ours = cycles<Softly<Threads, kItems>, Threads, kItems>() - loop;
    if (!std::equal(theirs.begin(), theirs.end(), host_[0].tokens))
      throw std::runtime_error("the tokens differ");
    std::printf("| %d | %d | %.0f | %.0f | %.2f%s | %.0f |\n", Length, Threads, ours, composed,
                composed / ours, composed / ours < kTarget ? "!" : "", floats);
  }

 private:
  template <class Selector, int Threads, int Items>
  double cycles() {
    for (int run = 0; run < 2; ++run) decode<Selector, Threads, Items><<<1, Threads>>>(memory_);
    check(cudaGetLastError());
    check(cudaMemcpy(host_.data(), memory_, sizeof(Memory), cudaMemcpyDeviceToHost));
    return double(host_[0].cycles) / kSteps;
  }

  std::vector<Memory> host_ = std::vector<Memory>(1);
  Memory* memory_ = nullptr;
};

}  // namespace
}  // namespace softly::bench

int main() try {
  cudaDeviceProp properties{};
  if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess) {
    std::puts("there is no CUDA device");
    return 77;
  }
  std::printf("%s. Cycles a selection; ! marks under %.1f times CUB.\n\n", properties.name,
              softly::bench::kTarget);
  std::puts(
      "| logits | threads | softly | CUB, the same weights | x CUB | CUB, plain floats |\n"
      "|---|---|---|---|---|---|");
  softly::bench::Bench bench;
  bench.run<256, 32>();
  bench.run<256, 64>();
  bench.run<256, 128>();
  bench.run<256, 256>();
  bench.run<1024, 128>();
  bench.run<1024, 256>();
  bench.run<1024, 512>();
  bench.run<1024, 1024>();
} catch (const std::exception& error) {
  std::fprintf(stderr, "softly_select_bench: %s\n", error.what());
  return 1;
}
