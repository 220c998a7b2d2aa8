// Runs the manual's kernels.
#include <cuda_fp16.h>

#include <array>
#include <cstdio>

__device__ void other_work() {}

#include "device_1.inc"

constexpr int kLength = 100;

__global__ void decode_several(const __half* first, int length, int stride, int rows, const float* draws,
                               int* chosen) {
  using Batch = softly::device::Group<64, 4>;
  __shared__ Batch::Scratch scratch;
  const Batch group(scratch);
#include "device_2.inc"
  if (threadIdx.x == 0) {
    for (int row = 0; row < 4; ++row) chosen[row] = tokens[row];
  }
}

// All logits are 0, so a uniform picks the token at its share of the row.
__device__ __half logits[3 * kLength];
__device__ float draws[4] = {0.255F, 0.505F, 0.995F, 0.5F};
__device__ int chosen[5];

template <class T, size_t N>
T* address_of(T (&symbol)[N]) {
  void* address = nullptr;
  cudaGetSymbolAddress(&address, symbol);
  return static_cast<T*>(address);
}

int main() {
  if (cudaFree(nullptr) != cudaSuccess) return 77;
  decode<<<1, 192>>>(address_of(logits), kLength, address_of(draws), address_of(chosen));
  decode_several<<<1, 64>>>(address_of(logits), kLength, kLength, 3, address_of(draws),
                            address_of(chosen) + 1);
  std::array<int, 5> tokens{};
  std::puts(cudaGetErrorString(cudaMemcpyFromSymbol(tokens.data(), chosen, sizeof tokens)));
  return tokens != std::array{25, 25, 50, 99, -1};
}
