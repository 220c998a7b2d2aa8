// The instruction sets that the kernels are compiled for, and the choice among them.
#pragma once

#include <cstdint>

namespace softly::cpu {

struct InstructionSet {
  enum Kind : uint8_t { kPortable, kAvx2, kAvx512, kNeon };

  Kind kind;
  const char* name;
  int vector_bytes;
};

/// The one that use_instruction_set() named, else the one that SOFTLY_CPU_ISA names, else the best.
const InstructionSet& current_instruction_set();

// A family's kernels.cpp is compiled once for each instruction set, and specialises `run` for its own job.
// clang-format off
namespace portable { template <class Job> void run(const Job& job); }
namespace avx2 { template <class Job> void run(const Job& job); }
namespace avx512 { template <class Job> void run(const Job& job); }
namespace neon { template <class Job> void run(const Job& job); }
// clang-format on

template <class Job>
void run_kernels([[maybe_unused]] const InstructionSet& set, const Job& job) {
#if defined(__x86_64__)
  if (set.kind == InstructionSet::kAvx512) return avx512::run(job);
  if (set.kind == InstructionSet::kAvx2) return avx2::run(job);
#elif defined(__aarch64__)
  if (set.kind == InstructionSet::kNeon) return neon::run(job);
#endif
  portable::run(job);
}

}  // namespace softly::cpu
