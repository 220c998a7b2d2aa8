#include "harness/staged_array.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/problem.hpp"

namespace softly::test {
namespace {

constexpr int64_t kGuardBytes = 256;
constexpr size_t kLeastArena = 32 << 20;

}  // namespace

void StagedArray::lay_out(Dtype dtype, const Shape& shape, const Arrangement& arrangement, std::byte filler) {
  const Shape strides = arrangement.strides(shape);
  int64_t below = 0;
  int64_t span = 0;
  if (count_of(shape) > 0) {
    span = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t reach = strides[axis] * (shape[axis] - 1);
      below += std::max<int64_t>(-reach, 0);
      span += std::abs(reach);
    }
  }
  const int64_t element = core::size_of(dtype);
  const int64_t guard = arrangement.placement == Placement::guarded ? kGuardBytes : 0;
  const int64_t offset = arrangement.placement == Placement::flush_start ? 0 : arrangement.offset;
  origin_ = guard + (offset + below) * element;
  filler_ = filler;
  image_.assign(2 * guard + (offset + span) * element, filler);
  memory_ = reserve(image_.size(), arrangement.placement);
}

std::byte* StagedArray::reserve(size_t size, Placement placement) {
  if (backend_ != Backend::cpu && placement != Placement::guarded) {
    if (!exact_ || exact_->bytes().size() != size) exact_.emplace(backend_, size);
    return exact_->bytes().data();
  }
  if (!arena_ || arena_->bytes().size() < size) {
    arena_.emplace(backend_, std::bit_ceil(std::max(size, kLeastArena)));
  }
  return placement == Placement::flush_end ? arena_->bytes().last(size).data() : arena_->bytes().data();
}

std::optional<int64_t> StagedArray::first_change() {
  const std::byte* now = memory_;
  if (backend_ != Backend::cpu) {
    fetched_.resize(std::max(fetched_.size(), image_.size()));
    copy(backend_, fetched_.data(), memory_, image_.size());
    now = fetched_.data();
  }
  if (image_.empty() || std::memcmp(image_.data(), now, image_.size()) == 0) return std::nullopt;
  return std::mismatch(image_.begin(), image_.end(), now).first - image_.begin() - origin_;
}

std::optional<int64_t> StagedArray::first_stray() const {
  // All bytes are equal if each equals the next, which memcmp finds many times faster than a search.
  if (image_.empty() ||
      (image_[0] == filler_ && std::memcmp(image_.data(), image_.data() + 1, image_.size() - 1) == 0)) {
    return std::nullopt;
  }
  return std::ranges::find_if(image_, [&](std::byte byte) { return byte != filler_; }) - image_.begin() -
         origin_;
}

}  // namespace softly::test
