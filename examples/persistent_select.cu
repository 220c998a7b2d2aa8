// A persistent kernel that synthesises several sequences sample by sample, in the manner of WaveNet. Four
// warps produce 256 logits a step from each sequence's previous sample, while two others select. The
// sequences go in two batches, so that one is produced while the other is selected. The output is checked
// against a replay on the host.
//
//   nvcc -std=c++17 -arch=native -I PREFIX/include persistent_select.cu
#include <softly/device/group.cuh>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>
#include <vector>

namespace {

constexpr int kLevels = 256;
constexpr int kSteps = 4000;
constexpr int kSequences = 7;  // so the second batch is not full
constexpr int kBatch = 4;
constexpr int kBatches = 2;
constexpr int kProducers = 128;
constexpr int kSelectors = 64;

// Named barriers. The first two are followed by one for each further batch.
constexpr int kLogitsReady = 1;
constexpr int kSamplesReady = kLogitsReady + kBatches;
constexpr int kSelecting = kSamplesReady + kBatches;

/// The model: a peak that follows a triangular wave from the previous sample. Its integers are exact on both
/// sides.
__host__ __device__ float logit(int sequence, int step, int previous, int level) {
  const int wave = abs(step * (sequence + 1) % 510 - 255);
  const int distance = level - (3 * previous + wave) / 4;
  return float(distance * distance) * -0x1p-6F;
}

/// One side arrives and goes on, and the other waits for it.
__device__ void arrive(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(kProducers + kSelectors) : "memory");
}
__device__ void wait(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kProducers + kSelectors) : "memory");
}

using Selectors = softly::device::Group<kSelectors, kBatch>;

struct Shared {
  float logits[kSequences][kLevels];
  int previous[kSequences];
  Selectors::Scratch scratch;
};

__device__ int rows_in(int batch) { return min(kBatch, kSequences - batch * kBatch); }

__device__ void produce(Shared& shared, int rank) {
  for (int step = 0; step < kSteps; ++step) {
    for (int batch = 0; batch < kBatches; ++batch) {
      if (step > 0) wait(kSamplesReady + batch);
      for (int sequence = batch * kBatch; sequence < batch * kBatch + rows_in(batch); ++sequence) {
        const int previous = step > 0 ? shared.previous[sequence] : kLevels / 2;
        for (int level = rank; level < kLevels; level += kProducers)
          shared.logits[sequence][level] = logit(sequence, step, previous, level);
      }
      arrive(kLogitsReady + batch);
    }
  }
}

__device__ void select(Shared& shared, int rank, const float* uniforms, int* samples) {
  const Selectors group(shared.scratch, rank, kSelecting);
  for (int step = 0; step < kSteps; ++step) {
    for (int batch = 0; batch < kBatches; ++batch) {
      const int first = batch * kBatch;
      float uniform[kBatch];
      for (int row = 0; row < kBatch; ++row)
        uniform[row] = row < rows_in(batch) ? uniforms[step * kSequences + first + row] : 0;

      wait(kLogitsReady + batch);
      float logits[kBatch][kLevels / kSelectors];
      int drawn[kBatch];
      group.load(shared.logits[first], kLevels, kLevels, rows_in(batch), logits);
      group.select(logits, uniform, drawn);

      for (int row = 0; row < kBatch; ++row) {
        if (rank == row && row < rows_in(batch))
          samples[step * kSequences + first + row] = shared.previous[first + row] = drawn[row];
      }
      if (step + 1 < kSteps) arrive(kSamplesReady + batch);
    }
  }
}

__global__ void synthesise(const float* uniforms, int* samples) {
  __shared__ Shared shared;
  const int thread = int(threadIdx.x);
  thread < kProducers ? produce(shared, thread) : select(shared, thread - kProducers, uniforms, samples);
}

/// The draw as the sampling rules state it. A program that links softly would call softly::sample() instead.
int draw_on_host(const std::vector<float>& logits, float uniform) {
  const softly::detail::Weigher weigher(*std::max_element(logits.begin(), logits.end()), 1);
  std::vector<uint64_t> running(kLevels);
  std::transform_inclusive_scan(logits.begin(), logits.end(), running.begin(), std::plus<>(),
                                [&](float z) { return weigher.weight(z); });
  const uint64_t point = softly::detail::point_from_uniform(uniform, running.back());
  return int(std::upper_bound(running.begin(), running.end(), point) - running.begin());
}

std::vector<int> replay(const std::vector<float>& uniforms) {
  std::vector<int> samples(uniforms.size());
  std::vector<float> logits(kLevels);
  for (int i = 0; i < kSteps * kSequences; ++i) {
    const int previous = i >= kSequences ? samples[i - kSequences] : kLevels / 2;
    for (int level = 0; level < kLevels; ++level)
      logits[level] = logit(i % kSequences, i / kSequences, previous, level);
    samples[i] = draw_on_host(logits, uniforms[i]);
  }
  return samples;
}

}  // namespace

int main() {
  constexpr int kCount = kSteps * kSequences;
  std::vector<float> uniforms(kCount);
  std::mt19937 random(1);
  std::generate(uniforms.begin(), uniforms.end(), [&] { return std::generate_canonical<float, 24>(random); });

  float* device_uniforms = nullptr;
  int* device_samples = nullptr;
  if (const cudaError_t status = cudaMalloc(&device_uniforms, kCount * sizeof(float));
      status != cudaSuccess) {
    std::printf("there is no GPU to run on: %s\n", cudaGetErrorString(status));
    return 77;
  }
  std::vector<int> samples(kCount);
  cudaMalloc(&device_samples, kCount * sizeof(int));
  cudaMemcpy(device_uniforms, uniforms.data(), kCount * sizeof(float), cudaMemcpyHostToDevice);
  synthesise<<<1, kProducers + kSelectors>>>(device_uniforms, device_samples);
  cudaMemcpy(samples.data(), device_samples, kCount * sizeof(int), cudaMemcpyDeviceToHost);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    std::printf("CUDA failed: %s\n", cudaGetErrorString(status));
    return 1;
  }
  const bool same = samples == replay(uniforms);
  std::printf("%d steps of %d sequences: %s the host's replay\n", kSteps, kSequences,
              same ? "the same as" : "DIFFERENT FROM");
  return same ? 0 : 1;
}
