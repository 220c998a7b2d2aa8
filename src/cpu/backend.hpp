// The CPU back end's settings: its threads and its instruction set.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace softly::cpu {

/// `count` is not negative; 0 restores OpenMP's default.
void set_num_threads(int count);
int get_num_threads();

/// The instruction sets that are built and that this processor has, best first.
std::vector<std::string> instruction_sets();

/// Makes every later call use one of instruction_sets(). For tests and benchmarks.
void use_instruction_set(std::string_view name);

}  // namespace softly::cpu
