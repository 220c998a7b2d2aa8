// Calls softly as an engine would: without exceptions, from its own threads, and with its own memory and
// types.
#include <softly/softly.hpp>

#include <array>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <numeric>
#include <span>
#include <thread>
#include <vector>

namespace {

thread_local int allocations = 0;
std::atomic<int> failures = 0;

void expect(bool holds, const char* subject, const char* promise) {
  if (holds) return;
  std::printf("FAILED: %s %s\n", subject, promise);
  ++failures;
}

using softly::Target;
using softly::view;

constexpr int64_t kRows = 96, kLength = 44000;  // enough for threads, and for a bias's gradient to take slabs

struct Call {
  const char* name;
  std::function<size_t(const Target&)> size;
  std::function<void(const Target&)> run;
};

/// One worker's arrays, and a call of each family on them.
struct Worker {
  std::vector<float> x = std::vector<float>(kRows * kLength), y = x, z = x;
  std::vector<uint64_t> ids = std::vector<uint64_t>(kRows * 2, 1), tokens = ids;
  std::vector<uint32_t> words = std::vector<uint32_t>(kLength / 32, 0x5555'5555), index, order, offsets;
  std::vector<uint8_t> mask = std::vector<uint8_t>(kLength, 2);
  std::vector<Call> calls;

  Worker() : index(kLength), order(kLength), offsets(8) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = float(i * 37 % 101) / 16;
    for (size_t i = 0; i < index.size(); ++i) index[i] = i % 7;
    const auto in = view(std::span<const float>(x), {kRows, kLength});
    const auto out = view(std::span(y), {kRows, kLength});
    const auto other = view(z, {kRows, kLength});
    const auto each = view(ids, {kRows});
    using softly::Operation;

    for (const softly::Options& options : {softly::Options{.where = view(mask)}, {.axis = 0}}) {
      calls.push_back({"softmax",
                       [=](auto& on) { return scratch_size(Operation::softmax, in, out, options, on); },
                       [=](auto& on) { softmax(in, out, options, on); }});
    }
    const softly::Options biased{.scale = 0.5, .bias = view(x, {kLength})};
    const softly::Gradient gradient{
        .out = in, .out_gradient = in, .x_gradient = out, .bias_gradient = view(z, {kLength})};
    calls.push_back(
        {"a gradient",
         [=](auto& on) { return gradient_scratch_size(Operation::softmax, gradient, biased, on); },
         [=](auto& on) { softmax_gradient(gradient, biased, on); }});

    const softly::LossArrays loss{.logits = in, .target = each, .loss = view(z, {}), .logits_gradient = out};
    calls.push_back({"a loss", [=](auto& on) { return cross_entropy_scratch_size(loss, {}, on); },
                     [=](auto& on) { cross_entropy(loss, {}, on); }});
    const softly::DivergenceArrays pair{.p = in, .q = other, .value = view(y, {})};
    calls.push_back({"a divergence",
                     [=](auto& on) { return divergence_scratch_size(softly::Divergence::js, pair, {}, on); },
                     [=](auto& on) { js_divergence(pair, {}, on); }});

    const softly::Sampling sampling{
        .top_p = 0.9, .allowed = view(words), .history = each, .presence_penalty = 1, .seed = 1, .step = 0};
    const auto drawn = view(tokens, {kRows});
    calls.push_back({"the sampler",
                     [=](auto& on) { return sample_scratch_size(in, drawn, {}, sampling, on); },
                     [=](auto& on) { sample(in, drawn, sampling, on); }});
    const softly::DraftArrays drafts{view(x, {2, kLength}), view(ids, {1}), view(z, {1, kLength}),
                                     view(tokens, {2}), view(&tokens[2], {})};
    calls.push_back({"a draft", [=](auto& on) { return verify_draft_scratch_size(drafts, sampling, on); },
                     [=](auto& on) { verify_draft(drafts, sampling, on); }});

    const auto groups = view(index), starts = view(offsets), sorted = view(order);
    calls.push_back({"grouping",
                     [=](auto& on) { return group_segments_scratch_size(groups, starts, sorted, on); },
                     [=](auto& on) { group_segments(groups, starts, sorted, on); }});
    for (const softly::Segments& segments :
         {softly::Segments{.index = groups, .num_segments = 7}, {starts, sorted}}) {
      for (const int heads : {1, 40}) {
        const auto items = view(x, {kLength, heads}), results = view(y, {kLength, heads});
        const softly::Gradient back{.out = items, .out_gradient = items, .x_gradient = results};
        calls.push_back({"segments", [=](auto& on) { return segment_scratch_size(items, segments, on); },
                         [=](auto& on) { segment_softmax_gradient(back, segments, on); }});
      }
    }
  }

  void check(const Call& call) {
    const size_t bytes = call.size(softly::Cpu{.threads = 1});
    int before = allocations;
    call.run(softly::Cpu{.threads = 1});
    expect(allocations > before, call.name, "allocates without scratch, and this program sees it");
    const auto expected = std::tuple(y, tokens);

    std::vector<uint8_t> scratch(bytes + 2, 0xFF);
    before = allocations;
    call.run(softly::Cpu{.threads = 1, .host_scratch = &scratch[1], .host_scratch_size = bytes});
    expect(allocations == before, call.name, "allocates nothing with scratch");
    expect(scratch.front() == 0xFF && scratch.back() == 0xFF, call.name, "stays within its scratch");
    expect(std::tie(y, tokens) == expected, call.name, "gives the same bits with scratch");
  }
};

int64_t count_threads() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

void check_four_workers() {
  constexpr int kWorkers = 4;
  std::barrier all(kWorkers);
  const auto work = [&] {
    Worker worker;
    all.arrive_and_wait();
    const int64_t threads = count_threads();
    all.arrive_and_wait();
    for (const Call& call : worker.calls) worker.check(call);
    all.arrive_and_wait();
    expect(count_threads() == threads, "a call for one thread", "starts no other");
    all.arrive_and_wait();
  };
  std::array<std::jthread, kWorkers> workers;
  for (std::jthread& worker : workers) worker = std::jthread(work);
}

void check_threads_of_a_call() {
  const bool has_openmp = softly::get_num_threads() > 1;
  softly::set_num_threads(1);
  const Worker worker;
  const int64_t before = count_threads();
  worker.calls[0].run(softly::Cpu{.threads = 3});
  expect(count_threads() == before + (has_openmp ? 2 : 0), "a call",
         "takes the threads that its target asks for");
}

void check_bad_scratch() {
  std::array<float, 4096> memory{1, 2};
  const auto x = view(memory, {2});
  const softly_array row = x.c_array();
  const auto status = [&](void* scratch, size_t size) {
    return softly_softmax(&row, &row, nullptr, Target(softly::Cpu{1, scratch, size}).c_target());
  };
  const size_t bytes = scratch_size(softly::Operation::softmax, x, x);
  expect(status(&memory[2], bytes - 1) == SOFTLY_BAD_VALUE, "scratch that is too small", "is refused");
  expect(status(&memory[1], bytes) == SOFTLY_BAD_VALUE, "scratch that overlaps an array", "is refused");
  expect(memory[0] == 1 && status(&memory[2], bytes) == SOFTLY_OK, "a refused call", "changes nothing");
}

void check_types() {
  static_assert(softly::DtypeOf<long long>::value == softly::Dtype::i64);
  static_assert(softly::DtypeOf<std::byte>::value == softly::Dtype::boolean);
#ifdef __FLT16_MANT_DIG__
#ifdef __ARM_FP16_FORMAT_IEEE
  std::array<__fp16, 4> halves{};
#else
  std::array<_Float16, 4> halves{};
#endif
  const std::array<char, 4> kept{1, 0, 0, 7};
  softmax(view(halves), view(halves), {.where = view(kept)});
  expect(halves[1] == 0 && halves[3] == 0.5, "the compiler's half", "serves as f16, beside bytes as a mask");
#endif
}

}  // namespace

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void* operator new[](size_t size) { return operator new(size); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*size*/) noexcept { std::free(block); }
void operator delete[](void* block) noexcept { std::free(block); }
void operator delete[](void* block, size_t /*size*/) noexcept { std::free(block); }

int main() {
  softly::set_num_threads(2);
  check_four_workers();
  check_threads_of_a_call();
  check_bad_scratch();
  check_types();
  return failures == 0 ? 0 : 1;
}
