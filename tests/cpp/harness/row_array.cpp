#include "harness/row_array.hpp"

#include <cstring>
#include <utility>

#include "harness/fault.hpp"

namespace softly::test {
namespace {

/// Rounds towards 0, and saturates.
template <class Int>
Int to_count(double value) {
  using Limits = std::numeric_limits<Int>;
  return value >= double(Limits::max()) ? Limits::max() : Int(std::max(value, double(Limits::min())));
}

}  // namespace

Offsets::Offsets(const Call& call, const Shape& shape, const Arrangement& arrangement) {
  const Shape strides = arrangement.strides(shape);
  for (int axis = 0; axis < call.rank(); ++axis) {
    Shape& offsets = call.in_row(axis) ? positions : rows;
    const int64_t stride = shape[axis] == 1 ? 0 : strides[axis];
    Shape finer;
    finer.reserve(offsets.size() * call.shape[axis]);
    for (const int64_t start : offsets) {
      for (int64_t i = 0; i < call.shape[axis]; ++i) finer.push_back(start + i * stride);
    }
    offsets = std::move(finer);
  }
}

void RowArray::lay_out(const Call& call, const ArrayForm& form, bool per_row, std::byte filler) {
  dtype_ = form.dtype;
  staged_.lay_out(form.dtype, form.shape, form.arrangement, filler);
  Call frame{.dtype = call.dtype, .shape = form.shape, .options = call.options};
  own_offsets_ = {frame, form.shape, form.arrangement};
  frame.shape = per_row ? call.out_shape(Operation::logsumexp) : call.shape;
  offsets_ = frame.shape == form.shape ? own_offsets_ : Offsets(frame, form.shape, form.arrangement);
}

void RowArray::store(int64_t offset, double value) {
  void* const image = staged_.image();
  switch (dtype_) {
    case Dtype::boolean: static_cast<uint8_t*>(image)[offset] = uint8_t(value); return;
    case Dtype::i32: static_cast<int32_t*>(image)[offset] = to_count<int32_t>(value); return;
    case Dtype::i64: static_cast<int64_t*>(image)[offset] = to_count<int64_t>(value); return;
    default:
      with_type(dtype_, [&]<Dtype kType> {
        static_cast<Word<kType>*>(image)[offset] = Word<kType>(encode(kType, value));
      });
  }
}

Row RowArray::row(int64_t row) {
  Row values(offsets_.positions.size());
  const auto read = [&]<class Element>(Element* image, auto convert) {
    for (size_t j = 0; j < values.size(); ++j)
      values[j] = double(convert(image[offsets_.rows[row] + offsets_.positions[j]]));
  };
  void* const image = staged_.image();
  switch (dtype_) {
    case Dtype::boolean: read(static_cast<uint8_t*>(image), std::identity{}); break;
    case Dtype::i32: read(static_cast<int32_t*>(image), std::identity{}); break;
    case Dtype::i64: read(static_cast<int64_t*>(image), std::identity{}); break;
    default:
      with_type(dtype_, [&]<Dtype kType> {
        read(static_cast<Word<kType>*>(image), [](Bits bits) { return decode(kType, bits); });
      });
  }
  return values;
}

std::vector<Bits> RowArray::collect(const char* name) {
  staged_.download();
  std::vector<Bits> table;
  table.reserve(own_offsets_.rows.size() * own_offsets_.positions.size());
  with_type(dtype_, [&]<Dtype kType> {
    Word<kType> filler = 0;
    std::memset(&filler, int(staged_.filler()), sizeof filler);
    auto* const elements = static_cast<Word<kType>*>(staged_.image());
    for (const int64_t row : own_offsets_.rows) {
      for (const int64_t position : own_offsets_.positions) {
        const Bits bits = std::exchange(elements[row + position], filler);
        table.push_back(format_of(kType).is_nan(bits) ? encode(kType, kNan) : bits);
      }
    }
  });
  if (const auto byte = staged_.first_stray())
    fault("a byte outside the elements of ", name, " was written, at byte ", *byte, " from its data");
  return table;
}

}  // namespace softly::test
