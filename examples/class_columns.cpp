// The log-softmax down each column of a row-major f64 [1000, 10] table, in place on a GPU.
// It needs C++20, for its designated initialiser.
#include <cuda_runtime_api.h>

#include <array>
#include <cmath>
#include <cstdio>
#include <random>
#include <softly/softly.hpp>
#include <stdexcept>
#include <vector>

namespace {

constexpr int kRows = 1000;
constexpr int kColumns = 10;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::vector<double> log_softmax_on_gpu(std::vector<double> values) {
  const size_t bytes = values.size() * sizeof(double);
  cudaStream_t stream = nullptr;
  void* memory = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMalloc(&memory, bytes));
  check(cudaMemcpyAsync(memory, values.data(), bytes, cudaMemcpyHostToDevice, stream));

  const auto table = softly::view(static_cast<double*>(memory), {kRows, kColumns});
  softly::log_softmax(table, table, {.axis = 0}, softly::Cuda{stream});

  check(cudaMemcpyAsync(values.data(), memory, bytes, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaFree(memory));
  check(cudaStreamDestroy(stream));
  return values;
}

}  // namespace

int main() try {
  if (!softly::available(softly::Backend::cuda)) {
    std::puts(softly_last_error());
    return 77;
  }
  std::vector<double> logits(kRows * kColumns);
  std::mt19937 random(0);
  std::normal_distribution<double> normal(0, 3);
  for (double& logit : logits) logit = normal(random);

  const std::vector<double> result = log_softmax_on_gpu(logits);

  std::array<double, kColumns> sums{};
  for (size_t i = 0; i < logits.size(); ++i) sums[i % kColumns] += std::exp(logits[i]);
  int wrong = 0;
  for (size_t i = 0; i < logits.size(); ++i)
    wrong += !(std::abs(result[i] - (logits[i] - std::log(sums[i % kColumns]))) < 1e-13);
  std::printf("%d of %zu results are wrong\n", wrong, result.size());
  return wrong != 0;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
