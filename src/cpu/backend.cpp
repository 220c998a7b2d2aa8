// The CPU's entry in the table of back ends: what it reports, and what it checks for every family.
#include "cpu/backend.hpp"

#include "core/backend.hpp"
#include "core/error.hpp"
#include "cpu/runtime/instruction_set.hpp"

namespace softly::cpu {
namespace {

std::string info() {
  return core::text(current_instruction_set().name, ", ", core::counted(get_num_threads(), "thread"));
}

void check_target(const softly_target& /*target*/) { current_instruction_set(); }

void check_memory(core::Arrays& arrays, const softly_target& target) {
  if (target.host_scratch) {
    const auto size = int64_t(target.host_scratch_size);
    const softly_array bytes{target.host_scratch, SOFTLY_BOOL, 1, &size, nullptr};
    arrays.written("target.host_scratch", &bytes, core::Holds::anything);
  }
  arrays.check_addresses();
}

}  // namespace

const core::Backend kBackend{info, check_target, check_memory};

}  // namespace softly::cpu
