// The checks of overlap work on addresses, so each array is given one that stands for its buffer and offset.
#include "api/buffers.hpp"

#include <softly/vulkan.h>

#include <array>

#include "core/error.hpp"

namespace softly::api {
namespace {

using core::Operand;

// Only the output's buffer must be told from the others. No array reaches from one of these to the other.
constexpr uint64_t kOutputBuffer = uint64_t{1} << 60;
constexpr uint64_t kOtherBuffer = uint64_t{1} << 62;
constexpr uint64_t kLargestOffset = uint64_t{1} << 56;

const softly_vulkan_data* data_of(const softly_array* array) {
  return array ? static_cast<const softly_vulkan_data*>(array->data) : nullptr;
}

class StandIns {
 public:
  StandIns(const softly_array* out, core::Purpose purpose)
      : runs_(purpose == core::Purpose::run),
        output_(runs_ && data_of(out) ? data_of(out)->buffer : nullptr) {}

  /// Points `array` at a copy with an address. A plan needs none.
  void replace(Operand operand, const char* name, const softly_array*& array) {
    if (!array) return;
    const softly_vulkan_data* const data = runs_ ? data_of(array) : nullptr;
    given_[operand] = array->data;
    copies_[operand] = *array;
    copies_[operand].data = data && data->buffer ? address_of(name, *data, Dtype{array->dtype}) : nullptr;
    array = &copies_[operand];
  }

  void restore(core::RowProblem& problem) const {
    for (int operand = 0; operand < core::kOperandCount; ++operand)
      problem.array[operand].data = given_[operand];
  }

 private:
  [[nodiscard]] void* address_of(const char* name, const softly_vulkan_data& data, Dtype dtype) const {
    if (data.offset % core::size_of(dtype) != 0 || data.offset > kLargestOffset) {
      core::fail(SOFTLY_BAD_VALUE, name, " is at offset ", data.offset,
                 "; it must be inside its buffer, at a multiple of ", core::size_of(dtype), " bytes");
    }
    return reinterpret_cast<void*>((data.buffer == output_ ? kOutputBuffer : kOtherBuffer) + data.offset);
  }

  bool runs_;
  VkBuffer_T* output_;
  std::array<void*, core::kOperandCount> given_{};
  std::array<softly_array, core::kOperandCount> copies_{};
};

}  // namespace

std::optional<core::RowProblem> describe_in_buffers(Operation operation, const softly_array* x,
                                                    const softly_array* out, const softly_options& given,
                                                    core::Purpose purpose) {
  softly_options options = given;
  StandIns stand_ins(out, purpose);
  stand_ins.replace(core::kInput, "x", x);
  stand_ins.replace(core::kOutput, "out", out);
  stand_ins.replace(core::kScale, "scale", options.scale.array);
  stand_ins.replace(core::kBias, "bias", options.bias);
  stand_ins.replace(core::kBiasScale, "bias_scale", options.bias_scale.array);
  stand_ins.replace(core::kWhere, "where", options.where);
  stand_ins.replace(core::kLengths, "lengths", options.lengths.array);
  stand_ins.replace(core::kQueryStart, "query_start", options.query_start.array);
  stand_ins.replace(core::kSink, "sink", options.sink.array);
  auto problem = core::describe(operation, x, out, options, purpose);
  if (problem) stand_ins.restore(*problem);
  return problem;
}

}  // namespace softly::api
