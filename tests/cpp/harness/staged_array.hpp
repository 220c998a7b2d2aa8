// One of a call's arrays in a back end's memory, with every byte around and between its elements watched.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "harness/call.hpp"
#include "harness/memory.hpp"

namespace softly::test {

constexpr std::byte kNanByte{0xff};     // a NaN in every type, so a gap that is read spoils its row
constexpr std::byte kPoisonByte{0x7b};  // large and positive in every type, so unlike any right result

/// Its memory grows and is reused from call to call, since allocating on a GPU is slow.
class StagedArray {
 public:
  explicit StagedArray(Backend backend) : backend_(backend) {}

  /// Makes room for an array, and sets the whole of its image on the host to `filler`.
  void lay_out(Dtype dtype, const Shape& shape, const Arrangement& arrangement, std::byte filler);

  /// The element at index (0, ..., 0), in the image and in the back end's memory.
  [[nodiscard]] void* image() { return image_.data() + origin_; }
  [[nodiscard]] void* data() const { return memory_ + origin_; }

  void upload() const { copy(backend_, memory_, image_.data(), image_.size()); }
  void download() { copy(backend_, image_.data(), memory_, image_.size()); }

  /// The first byte, counted from data(), in which the back end's memory differs from the image.
  std::optional<int64_t> first_change();

  /// The first byte of the image, counted likewise, that is not the filler.
  [[nodiscard]] std::optional<int64_t> first_stray() const;

  [[nodiscard]] std::byte filler() const { return filler_; }

 private:
  std::byte* reserve(size_t size, Placement placement);

  Backend backend_;
  std::optional<Allocation> arena_;
  std::optional<Allocation> exact_;
  std::byte* memory_ = nullptr;
  std::vector<std::byte> image_;
  std::vector<std::byte> fetched_;
  int64_t origin_ = 0;
  std::byte filler_{};
};

}  // namespace softly::test
