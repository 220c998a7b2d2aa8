// Finds the instruction sets that this processor has, and remembers the chosen one.
#include "cpu/runtime/instruction_set.hpp"

#include <array>
#include <atomic>
#include <cstdlib>

#include "core/error.hpp"
#include "cpu/backend.hpp"

namespace softly::cpu {
namespace {

constexpr std::array<InstructionSet, 4> kSets{{{InstructionSet::kPortable, "portable", 16},
                                               {InstructionSet::kAvx2, "avx2", 32},
                                               {InstructionSet::kAvx512, "avx512", 64},
                                               {InstructionSet::kNeon, "neon", 16}}};

std::atomic<const InstructionSet*> chosen{nullptr};

/// Best first. The features asked for, and the vectors' sizes, match those in build.cmake.
std::vector<const InstructionSet*> available() {
  std::vector<const InstructionSet*> sets;
#ifdef __x86_64__
  __builtin_cpu_init();
  // Clang cannot ask about F16C, which every processor with these two has.
  [[maybe_unused]] const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#endif
#ifdef SOFTLY_HAS_avx512
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.push_back(&kSets[InstructionSet::kAvx512]);
  }
#endif
#ifdef SOFTLY_HAS_avx2
  if (has_avx2) sets.push_back(&kSets[InstructionSet::kAvx2]);
#endif
#ifdef SOFTLY_HAS_neon
  sets.push_back(&kSets[InstructionSet::kNeon]);
#endif
#ifdef SOFTLY_HAS_portable
  sets.push_back(&kSets[InstructionSet::kPortable]);
#endif
  if (sets.empty()) {
    core::fail(
        SOFTLY_UNAVAILABLE,
        "the cpu back end is unavailable: softly was built with SOFTLY_CPU_NATIVE for another processor");
  }
  return sets;
}

const InstructionSet* find(const char* argument, std::string_view name, softly_status if_missing) {
  std::string names;
  for (const InstructionSet* set : available()) {
    if (set->name == name) return set;
    names += core::text(names.empty() ? "" : ", ", set->name);
  }
  core::fail(if_missing, argument, " is \"", name, "\"; on this processor it must be one of: ", names);
}

}  // namespace

const InstructionSet& current_instruction_set() {
  const InstructionSet* set = chosen;
  if (!set) {
    const char* name = std::getenv("SOFTLY_CPU_ISA");
    // A failed exchange means that another thread has chosen meanwhile.
    chosen.compare_exchange_strong(
        set, name && *name ? find("SOFTLY_CPU_ISA", name, SOFTLY_UNAVAILABLE) : available().front());
  }
  return *chosen;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet* set : available()) names.emplace_back(set->name);
  return names;
}

void use_instruction_set(std::string_view name) {
  chosen = find("the instruction set", name, SOFTLY_BAD_VALUE);
}

}  // namespace softly::cpu
