// The instruction sets that the kernels are compiled for, and the choice among them.
#pragma once

#include <softly/base.h>

#include <cstdint>

#include "cpu/runtime/machine.hpp"

namespace softly::cpu {

struct InstructionSet {
  enum Kind : uint8_t { kPortable, kAvx2, kAvx512, kNeon };

  Kind kind;
  const char* name;
  int vector_bytes;
};

/// The one that use_instruction_set() named, else the one that SOFTLY_CPU_ISA names, else the best.
const InstructionSet& current_instruction_set();

/// What a call on `target` has to plan for.
Machine machine_for(const softly_target& target);

// A family's kernels.cpp is compiled once for each instruction set, and specialises `run` for its own job.
// clang-format off
namespace portable { template <class Job> void run(const Job& job); }
namespace avx2 { template <class Job> void run(const Job& job); }
namespace avx512 { template <class Job> void run(const Job& job); }
namespace neon { template <class Job> void run(const Job& job); }
// clang-format on

/// The build defines SOFTLY_HAS_ and the name of each set that it compiles.
template <class Job>
void run_kernels([[maybe_unused]] const InstructionSet& set, [[maybe_unused]] const Job& job) {
#ifdef SOFTLY_HAS_avx512
  if (set.kind == InstructionSet::kAvx512) avx512::run(job);
#endif
#ifdef SOFTLY_HAS_avx2
  if (set.kind == InstructionSet::kAvx2) avx2::run(job);
#endif
#ifdef SOFTLY_HAS_neon
  if (set.kind == InstructionSet::kNeon) neon::run(job);
#endif
#ifdef SOFTLY_HAS_portable
  if (set.kind == InstructionSet::kPortable) portable::run(job);
#endif
}

}  // namespace softly::cpu
