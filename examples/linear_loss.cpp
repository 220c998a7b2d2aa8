// A language head's mean cross-entropy and both its gradients, from bf16 hidden states, with cuBLAS and
// softly's C interface. Only one chunk of rows has logits at any time, and each gradient is summed in f32 and
// rounded once.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_runtime_api.h>
#include <softly/softly.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

namespace {

using Bf16 = __nv_bfloat16;

constexpr int kRows = 700;
constexpr int kWidth = 32;
constexpr int kClasses = 1003;
constexpr int kChunk = 256;  // rows; a real model's chunks have some 2,048
// cuBLAS is several times slower on an odd number of classes, so the head has rows of zeros up to here.
constexpr int kPadded = (kClasses + 63) / 64 * 64;
constexpr int64_t kIgnored = -100;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) throw std::runtime_error(cublasGetStatusString(status));
}
void check(softly_status status) {
  if (status != SOFTLY_OK) throw std::runtime_error(softly_last_error());
}

/// A dense row-major matrix on the GPU, or some rows of one.
struct Matrix {
  void* data;
  softly_dtype dtype;
  std::array<int64_t, 2> shape;

  [[nodiscard]] size_t row_bytes() const {
    return shape[1] * (dtype == SOFTLY_BF16 ? 2 : dtype == SOFTLY_F32 ? 4 : 8);
  }
  [[nodiscard]] Matrix rows(int first, int count) const {
    return {static_cast<char*>(data) + first * row_bytes(), dtype, {count, shape[1]}};
  }
  [[nodiscard]] softly_array array() const { return {data, dtype, 2, shape.data(), nullptr}; }
};

/// Its memory lasts until the program ends.
Matrix on_gpu(softly_dtype dtype, int rows, int columns, const void* values = nullptr) {
  Matrix matrix{nullptr, dtype, {rows, columns}};
  check(cudaMalloc(&matrix.data, rows * matrix.row_bytes()));
  if (values != nullptr) check(cudaMemcpy(matrix.data, values, rows * matrix.row_bytes(), cudaMemcpyDefault));
  return matrix;
}

template <class T>
std::vector<double> from_gpu(const Matrix& matrix) {
  std::vector<T> values(matrix.shape[0] * matrix.shape[1]);
  check(cudaMemcpy(values.data(), matrix.data, values.size() * sizeof(T), cudaMemcpyDefault));
  return {values.begin(), values.end()};
}

/// out = a * b + beta * out, with either factor transposed. cuBLAS is column-major, so it gets them swapped.
void multiply(cublasHandle_t blas, const Matrix& a, cublasOperation_t of_a, const Matrix& b,
              cublasOperation_t of_b, float beta, const Matrix& out) {
  const float one = 1;
  const auto depth = int(a.shape[of_a == CUBLAS_OP_T ? 0 : 1]);
  const auto columns = int(out.shape[1]);
  check(cublasGemmEx(blas, of_b, of_a, columns, int(out.shape[0]), depth, &one, b.data, CUDA_R_16BF,
                     int(b.shape[1]), a.data, CUDA_R_16BF, int(a.shape[1]), &beta, out.data,
                     out.dtype == SOFTLY_F32 ? CUDA_R_32F : CUDA_R_16BF, columns, CUBLAS_COMPUTE_32F,
                     CUBLAS_GEMM_DEFAULT));
}

struct Step {
  std::vector<double> losses;  // of the rows, divided as the mean divides them
  std::vector<double> of_hidden;
  std::vector<double> of_head;
};

/// Both libraries enqueue on the default stream. `counted` is the number of targets that are not ignored.
Step step_on_gpu(const Matrix& hidden, const Matrix& head, const Matrix& targets, double counted) {
  cublasHandle_t blas = nullptr;
  check(cublasCreate(&blas));
  softly_target gpu;
  check(softly_default_target(&gpu, sizeof gpu));
  gpu.backend = SOFTLY_CUDA;
  softly_loss_options options;
  check(softly_default_loss_options(&options, sizeof options));
  options.reduction = SOFTLY_REDUCTION_NONE;
  options.vocab_size = kClasses;  // the padding is not read, and gets gradient 0

  const Matrix room = on_gpu(SOFTLY_BF16, kChunk, kPadded);
  const Matrix losses = on_gpu(SOFTLY_F32, kRows, 1);
  const Matrix hidden_sums = on_gpu(SOFTLY_F32, kRows, kWidth);
  const Matrix head_sums = on_gpu(SOFTLY_F32, kPadded, kWidth);
  for (int first = 0; first < kRows; first += kChunk) {
    const int count = std::min(kChunk, kRows - first);
    const Matrix logits = room.rows(0, count);
    const Matrix inputs = hidden.rows(first, count);
    multiply(blas, inputs, CUBLAS_OP_N, head, CUBLAS_OP_T, 0, logits);

    const std::array matrices{logits, targets.rows(first, count), losses.rows(first, count)};
    const std::array views{matrices[0].array(), matrices[1].array(), matrices[2].array()};
    softly_loss_arrays arrays;
    check(softly_default_loss_arrays(&arrays, sizeof arrays));
    arrays.logits = arrays.logits_gradient = views.data();  // the logits become their gradient
    arrays.target = &views[1];
    arrays.loss = &views[2];
    check(softly_cross_entropy(&arrays, &options, &gpu));

    multiply(blas, logits, CUBLAS_OP_N, head, CUBLAS_OP_N, 0, hidden_sums.rows(first, count));
    multiply(blas, logits, CUBLAS_OP_T, inputs, CUBLAS_OP_N, first == 0 ? 0 : 1, head_sums);
  }

  // Any other factor of the loss, such as a loss scale, would join the mean's here.
  const auto rounded = [&](const Matrix& sums) {
    const Matrix gradient = on_gpu(SOFTLY_BF16, int(sums.shape[0]), kWidth);
    const softly_array from = sums.array();
    const softly_array to = gradient.array();
    const softly_real_per_row factor{nullptr, 1 / counted};
    check(softly_round_gradient(&from, &factor, &to, &gpu));
    return from_gpu<Bf16>(gradient);
  };
  Step step{from_gpu<float>(losses), rounded(hidden_sums), rounded(head_sums)};
  for (double& loss : step.losses) loss /= counted;
  check(cublasDestroy(blas));
  return step;
}

/// The definition, in double.
Step exact_step(const std::vector<double>& hidden, const std::vector<double>& head,
                const std::vector<int64_t>& targets, double counted) {
  Step step{std::vector<double>(kRows), std::vector<double>(hidden.size()), std::vector<double>(head.size())};
  std::vector<double> weights(kClasses);
  for (int row = 0; row < kRows; ++row) {
    if (targets[row] == kIgnored) continue;
    const double* input = &hidden[size_t{kWidth} * row];
    for (int c = 0; c < kClasses; ++c)
      weights[c] = std::exp(std::inner_product(input, input + kWidth, &head[size_t{kWidth} * c], 0.0));
    const double total = std::reduce(weights.begin(), weights.end());
    step.losses[row] = -std::log(weights[targets[row]] / total) / counted;
    for (int c = 0; c < kClasses; ++c) {
      const double gradient = (weights[c] / total - (c == targets[row] ? 1 : 0)) / counted;
      for (int k = 0; k < kWidth; ++k) {
        step.of_hidden[row * kWidth + k] += gradient * head[c * kWidth + k];
        step.of_head[c * kWidth + k] += gradient * input[k];
      }
    }
  }
  return step;
}

/// Prints the error, as a share of the exact values' norm. bfloat16 allows some roundings of 2^-8.
bool is_close(const char* name, const std::vector<double>& got, const std::vector<double>& exact) {
  const double squares = std::inner_product(got.begin(), got.end(), exact.begin(), 0.0, std::plus{},
                                            [](double a, double b) { return (a - b) * (a - b); });
  const double error =
      std::sqrt(squares / std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0));
  std::printf("%s: relative error %.4f\n", name, error);
  return error < 0x1p-7;
}

}  // namespace

int main() try {
  const char* devices = nullptr;
  if (softly_backend_info(SOFTLY_CUDA, &devices) != SOFTLY_OK) {
    std::puts(softly_last_error());
    return 77;
  }
  std::mt19937 random(0);
  std::normal_distribution<float> normal(0, 0.5F);
  std::vector<Bf16> hidden(size_t{kRows} * kWidth);
  std::vector<Bf16> head(size_t{kPadded} * kWidth, Bf16(0.F));
  std::vector<int64_t> targets(kRows);
  std::generate(hidden.begin(), hidden.end(), [&] { return normal(random); });
  std::generate_n(head.begin(), kClasses * kWidth, [&] { return normal(random); });
  for (int row = 0; row < kRows; ++row) targets[row] = row % 5 == 0 ? kIgnored : int64_t(random() % kClasses);
  const auto counted = double(kRows - std::count(targets.begin(), targets.end(), kIgnored));

  const Step got = step_on_gpu(on_gpu(SOFTLY_BF16, kRows, kWidth, hidden.data()),
                               on_gpu(SOFTLY_BF16, kPadded, kWidth, head.data()),
                               on_gpu(SOFTLY_I64, kRows, 1, targets.data()), counted);
  const Step exact = exact_step({hidden.begin(), hidden.end()}, {head.begin(), head.end()}, targets, counted);
  std::printf("the mean loss is %.4f\n", std::reduce(got.losses.begin(), got.losses.end()));
  const std::array close{is_close("the rows' losses", got.losses, exact.losses),
                         is_close("the hidden states' gradient", got.of_hidden, exact.of_hidden),
                         is_close("the head's gradient", got.of_head, exact.of_head)};
  return close == std::array{true, true, true} ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
