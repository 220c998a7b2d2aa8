// Connects a problem to a device: checks the caller's memory, plans, and launches.
#include "cuda/backend.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "cuda/runtime/context.hpp"
#include "cuda/runtime/devices.hpp"
#include "cuda/runtime/launch.hpp"
#include "cuda/runtime/scratch.hpp"

namespace softly::cuda {
namespace {

using core::fail;
using core::RowProblem;

std::string info() {
  std::vector<DeviceFacts> devices;
  for (int device = 0; device < count_devices(); ++device) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "asking about the device");
    devices.push_back({properties.name, properties.major * 10 + properties.minor,
                       properties.multiProcessorCount, properties.totalGlobalMem});
  }
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking about the driver");
  using enum Image::Kind;
  const std::vector<Image> images{SOFTLY_CUDA_IMAGES};
  return describe_devices(devices, images, driver >= CUDART_VERSION);
}

void check_target(const softly_target& target) {
  check_device(target.device);
  if (reinterpret_cast<uintptr_t>(target.scratch) % 16 != 0) {
    fail(SOFTLY_BAD_VALUE, "scratch is at address ", target.scratch, "; it must be aligned to 16 bytes");
  }
}

void check_operands(const RowProblem& pass, const Context& context) {
  constexpr std::array<const char*, core::kOperandCount> kNames{
      "x",          "out",     "out_gradient", "",     "x", "bias", "where", "scale",
      "bias_scale", "lengths", "query_start",  "sink", ""};
  for (int operand = 0; operand < core::kOperandCount; ++operand) {
    const core::Array& array = pass.array[operand];
    const bool has_elements = pass.length > 0 || operand == core::kOutput ||
                              (operand >= core::kScale && pass.pass != core::Pass::sum);
    if (!pass.has(core::Operand(operand)) || array.temporary || !has_elements) continue;
    const char* name = kNames[operand];
    if (operand == core::kInput && pass.from_result()) name = "out";
    if (operand == core::kOutput && pass.pass != core::Pass::forward) name = "a gradient";
    context.check_reachable(name, array.data);
  }
}

/// A plan asks only for a temporary's alignment, which placing it does not change.
std::vector<RowPlan> plan_all(const core::SoftmaxProblem& job, const Limits& limits) {
  std::vector<RowPlan> plans;
  plans.reserve(job.passes.size());
  for (const RowProblem& pass : job.passes) plans.push_back(plan(pass, limits));
  return plans;
}

/// The temporaries come first, and the passes take turns with the rest.
size_t scratch_bytes(const core::SoftmaxProblem& job, const std::vector<RowPlan>& plans) {
  size_t most = 0;
  for (const RowPlan& one : plans) most = std::max(most, one.scratch_bytes);
  return job.temporary_bytes + most;
}

void run(const core::SoftmaxProblem& job, const softly_target& target) {
  const Context context(target);
  for (const RowProblem& pass : job.passes) check_operands(pass, context);
  const std::vector<RowPlan> plans = plan_all(job, context.limits);
  const Scratch scratch(scratch_bytes(job, plans), context);
  job.place_temporaries(scratch.data());
  for (size_t i = 0; i < plans.size(); ++i)
    execute(job.passes[i], plans[i], context.limits, scratch.data() + job.temporary_bytes, context.stream);
}

}  // namespace

const core::BackendFunctions kBackend{.info = info,
                                      .check = check_target,
                                      .run = run,
                                      .explain =
                                          [](const RowProblem& problem, const softly_target& target) {
                                            return explain(problem, plan(problem, Context(target).limits));
                                          },
                                      .scratch_size =
                                          [](const core::SoftmaxProblem& job, const softly_target& target) {
                                            return scratch_bytes(job, plan_all(job, Context(target).limits));
                                          }};

}  // namespace softly::cuda
