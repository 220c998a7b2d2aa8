// The kernels of each instruction set, and the choice among them.
#pragma once

#include <cstddef>

#include "cpu/runtime/threads.hpp"
#include "cpu/softmax/plan.hpp"

namespace softly::cpu {

/// A planned call, ready to run.
struct SoftmaxJob {
  const core::RowProblem& problem;
  const SoftmaxPlan& plan;
  Team team;
  std::byte* scratch;  // aligned to a cache line
};

struct SampleJob;
struct LossJob;
struct SegmentJob;

struct InstructionSet {
  const char* name;
  int vector_bytes;
  void (*run)(const SoftmaxJob& job);
  void (*sample)(const SampleJob& job);
  void (*run_loss)(const LossJob& job);
  void (*run_segments)(const SegmentJob& job);
};

/// The one that use_instruction_set() named, else the one that SOFTLY_CPU_ISA names, else the best.
const InstructionSet& current_instruction_set();

// Each is defined by one compilation of kernels.cpp.
namespace avx512 {
extern const InstructionSet kInstructionSet;
}
namespace avx2 {
extern const InstructionSet kInstructionSet;
}
namespace neon {
extern const InstructionSet kInstructionSet;
}
namespace portable {
extern const InstructionSet kInstructionSet;
}

}  // namespace softly::cpu
