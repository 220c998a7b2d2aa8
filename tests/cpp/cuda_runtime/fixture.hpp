// Streams, graphs and calls for the tests that use CUDA's runtime themselves.
#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "cuda/runtime/runtime.hpp"
#include "harness/conformance.hpp"

namespace softly::test {

inline void ok(cudaError_t result) { cuda::check(result, "testing"); }
inline void ok(CUresult result) { cuda::check(result, "testing"); }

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

/// What `enqueue()` puts on a stream, as a graph.
class Graph {
 public:
  template <class Enqueue>
  Graph(cudaStream_t stream, Enqueue enqueue) {
    ok(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    EXPECT_NO_THROW(enqueue());
    ok(cudaStreamEndCapture(stream, &graph_));
  }
  ~Graph() { cudaGraphDestroy(graph_); }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  operator cudaGraph_t() const { return graph_; }

 private:
  cudaGraph_t graph_ = nullptr;
};

/// A graph's executable instance, which may outlive it.
class Instance {
 public:
  explicit Instance(cudaGraph_t graph) { ok(cudaGraphInstantiate(&instance_, graph)); }
  ~Instance() { cudaGraphExecDestroy(instance_); }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  void run(cudaStream_t stream) const {
    ok(cudaGraphLaunch(instance_, stream));
    ok(cudaStreamSynchronize(stream));
  }

 private:
  cudaGraphExec_t instance_ = nullptr;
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

/// Runs `body`, which says whether all went well, in a process that has done nothing else with CUDA.
template <class Body>
void expect_in_new_process(Body body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // which starts the program anew
  EXPECT_EXIT(std::exit(body() ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace softly::test
