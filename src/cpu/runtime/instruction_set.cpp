// Finds the instruction sets that this processor has, and remembers the chosen one.
#include "cpu/runtime/instruction_set.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "core/error.hpp"
#include "cpu/backend.hpp"
#include "cpu/runtime/threads.hpp"

namespace softly::cpu {
namespace {

/// Best first. The vectors' sizes match those in build.cmake.
constexpr std::array<InstructionSet, 4> kSets{{{InstructionSet::kAvx512, "avx512", 64},
                                               {InstructionSet::kAvx2, "avx2", 32},
                                               {InstructionSet::kNeon, "neon", 16},
                                               {InstructionSet::kPortable, "portable", 16}}};

std::atomic<const InstructionSet*> chosen{nullptr};

/// Whether the set is built, and this processor has it. The features asked for match those in build.cmake.
bool is_available([[maybe_unused]] const InstructionSet& set) {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Clang cannot ask about F16C, which every processor with these two has.
  [[maybe_unused]] const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
#ifdef SOFTLY_HAS_avx512
  if (set.kind == InstructionSet::kAvx512) {
    return has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  }
#endif
#ifdef SOFTLY_HAS_avx2
  if (set.kind == InstructionSet::kAvx2) return has_avx2;
#endif
#ifdef SOFTLY_HAS_neon
  if (set.kind == InstructionSet::kNeon) return true;
#endif
#ifdef SOFTLY_HAS_portable
  if (set.kind == InstructionSet::kPortable) return true;
#endif
  return false;
}

const InstructionSet* best() {
  const auto* const found = std::ranges::find_if(kSets, is_available);
  if (found != kSets.end()) return found;
  core::fail(
      SOFTLY_UNAVAILABLE,
      "the cpu back end is unavailable: softly was built with SOFTLY_CPU_NATIVE for another processor");
}

const InstructionSet* find(const char* argument, std::string_view name, softly_status if_missing) {
  for (const InstructionSet& set : kSets) {
    if (set.name == name && is_available(set)) return &set;
  }
  std::string names;
  for (const std::string& each : instruction_sets()) names += (names.empty() ? "" : ", ") + each;
  core::fail(if_missing, argument, " is \"", name, "\"; on this processor it must be one of: ", names);
}

}  // namespace

const InstructionSet& current_instruction_set() {
  const InstructionSet* set = chosen;
  if (!set) {
    const char* name = std::getenv("SOFTLY_CPU_ISA");
    // A failed exchange means that another thread has chosen meanwhile.
    chosen.compare_exchange_strong(set,
                                   name && *name ? find("SOFTLY_CPU_ISA", name, SOFTLY_UNAVAILABLE) : best());
  }
  return *chosen;
}

Machine machine_for(const softly_target& target) {
  return {current_instruction_set().vector_bytes, threads_for(target.threads)};
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : kSets) {
    if (is_available(set)) names.emplace_back(set.name);
  }
  return names;
}

void use_instruction_set(std::string_view name) {
  chosen = find("the instruction set", name, SOFTLY_BAD_VALUE);
}

}  // namespace softly::cpu
