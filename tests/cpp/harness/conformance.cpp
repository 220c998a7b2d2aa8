#include "harness/conformance.hpp"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <string_view>

#include "cpu/backend.hpp"
#include "cuda/backend.hpp"
#include "harness/gpus.hpp"

namespace softly::test {
namespace {

constexpr int kMostFailures = 4;

auto* const checkers = Checkers<Checker>::add();

bool failed_enough() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() >= kMostFailures;
}

}  // namespace

std::vector<Setting> cpu_settings(Dtype dtype) {
  std::vector<Setting> all;
  for (const std::string& name : cpu::instruction_sets()) {
    all.push_back({"cpu_" + name, Backend::cpu, [name] { cpu::use_instruction_set(name); }, dtype});
  }
  return all;
}

std::vector<Setting> cuda_settings(Dtype dtype) {
  std::vector<Setting> all;
  const auto add_cuda = [&](const char* name, std::optional<cuda::Limits> limits) {
    all.push_back({name, Backend::cuda, [limits] { cuda::pose_as(limits); }, dtype});
  };
  add_cuda("cuda", std::nullopt);
  add_cuda("cuda_as_turing", cuda::kTuring);
  add_cuda("cuda_as_ampere", cuda::kAmpere);
  add_cuda("cuda_as_desktop_blackwell", cuda::kDesktopBlackwell);
  return all;
}

std::vector<Setting> settings(Dtype dtype) {
  std::vector<Setting> all = cpu_settings(dtype);
  std::ranges::copy(cuda_settings(dtype), std::back_inserter(all));
  return all;
}

std::vector<Setting> softmax_settings(Dtype dtype) {
  std::vector<Setting> all = settings(dtype);
  if (dtype != Dtype::f64) all.push_back({"vulkan", Backend::vulkan, [] {}, dtype});
  return all;
}

void require(Backend backend) {
  try {
    backend_info(backend);
  } catch (const Error& error) {
    const char* required = std::getenv("SOFTLY_REQUIRE_GPU");
    if (required && std::string_view(required) == "1") FAIL() << "SOFTLY_REQUIRE_GPU=1, but " << error.what();
    GTEST_SKIP() << error.what();
  }
}

void OnBackend::SetUp() {
  require(backend());
  if (!IsSkipped() && !HasFailure()) GetParam().select();
}

void OnBackend::TearDown() {
  cpu::use_instruction_set(cpu::instruction_sets().front());
  cuda::pose_as(std::nullopt);
  set_num_threads(0);
}

void OnBackend::report(const std::function<std::vector<std::string>()>& find_faults) {
  if (failed_enough()) return;
  for (const std::string& fault : find_faults()) {
    if (!failed_enough()) ADD_FAILURE() << fault;
  }
}

void OnBackend::check_same_bits(const std::vector<Call>& calls, const Rows& rows) {
  report([&] { return checkers->of(backend()).faults(calls, rows); });
}

void OnBackend::check_everywhere(const std::function<Rows(int64_t)>& make_rows, const Options& options) {
  for (const Geometry geometry : strategies()) {
    const Rows rows = make_rows(geometry.length);
    Call call = geometry.call(dtype(), std::ssize(rows));
    const int32_t axis = call.options.axis;
    call.options = options;
    call.options.axis = axis;
    check(call, rows);
  }
}

SOFTLY_INSTANTIATE_FOR_EACH_TYPE(Conformance, softmax_settings);
SOFTLY_INSTANTIATE(any, ConformanceOnce, softmax_settings(Dtype::f32));

}  // namespace softly::test
