#include "api/spoiler.hpp"

#include <algorithm>
#include <numeric>

namespace softly::test {
namespace {

// No change takes an array further from its first element than this, in either direction.
constexpr int kReach = 4096;
constexpr int kMostAxes = 4;
constexpr int64_t kTooMany = int64_t{1} << 57;

using Extents = std::array<int64_t, SOFTLY_MAX_RANK>;

}  // namespace

void Spoiler::array(const softly_array*& slot, Use use, softly_dtype dtype, const Shape& shape,
                    const Values& values) {
  const std::string name = "array " + std::to_string(shapes_.size());
  const bool written = use == Use::result || use == Use::extra;
  std::byte* const data = memory_.emplace_back(2 * kReach, std::byte(written ? 0x7b : 0)).data() + kReach;
  if (dtype == SOFTLY_I32) std::ranges::copy(values, reinterpret_cast<int32_t*>(data));
  if (dtype == SOFTLY_BOOL) std::memset(data, 1, kReach);
  if (dtype == SOFTLY_F32 && !written)
    std::generate_n(reinterpret_cast<float*>(data), kReach / 4,
                    [&] { return float(random_() % 64 + 1) / 64; });

  auto& extents = keep<Extents>();
  auto& strides = keep<Extents>();
  extents.fill(1);
  std::ranges::copy(shape, extents.begin());
  std::exclusive_scan(extents.rbegin(), extents.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  auto& array = keep(softly_array{data, dtype, int32_t(shape.size()), extents.data(), strides.data()});
  slot = &array;
  shapes_.push_back(extents.data());

  (use == Use::fixed || use == Use::result ? faults_ : changes_).push_back({name + " is NULL", [&slot] {
                                                                              slot = nullptr;
                                                                            }});
  add_faults(name, array, extents.data(), strides.data(), written);
  add_changes(name, array, extents.data(), strides.data());
  if (!first_input_) first_input_ = data;
}

void Spoiler::add_faults(const std::string& name, softly_array& array, int64_t* shape, int64_t* strides,
                         bool written) {
  const auto fault = [&](const char* what, std::function<void()> apply) {
    faults_.push_back({name + what, std::move(apply)});
  };
  add(faults_, name + "'s dtype", array.dtype, {0, 8, -1, INT32_MIN, INT32_MAX});
  add(faults_, name + "'s rank", array.rank, {-1, SOFTLY_MAX_RANK + 1, INT32_MIN, INT32_MAX});
  auto* const data = static_cast<std::byte*>(array.data);
  if (!plans_) fault(" has no data", [&array] { array.data = nullptr; });
  if (array.dtype != SOFTLY_BOOL) fault(" is not aligned", [&array, data] { array.data = data + 1; });
  if (written && !plans_ && first_input_)
    fault(" overlaps the input", [&array, input = first_input_] { array.data = input + 4; });
  if (array.rank == 0) return;
  fault(" has no shape", [&array] { array.shape = nullptr; });
  const int axis = int(random_() % array.rank);
  add(faults_, name + "'s extent", shape[axis], {-1, INT64_MIN, INT64_MAX, kTooMany});
  add(faults_, name + "'s stride", strides[axis], {INT64_MIN, INT64_MAX, kTooMany, -kTooMany});
  if (written) add(faults_, name + "'s stride", strides[axis], {0});
}

void Spoiler::add_changes(const std::string& name, softly_array& array, int64_t* shape, int64_t* strides) {
  const auto change = [&](const char* what, std::function<void()> apply) {
    changes_.push_back({name + what, std::move(apply)});
  };
  const int axis = int(random_() % std::max(array.rank, 1));
  const auto any = [&](int first, int last) { return first + int(random_() % (last - first + 1)); };
  add(changes_, name + "'s dtype", array.dtype, {any(SOFTLY_F16, SOFTLY_I64), any(SOFTLY_F16, SOFTLY_I64)});
  add(changes_, name + "'s rank", array.rank, {any(0, kMostAxes), any(0, kMostAxes)});
  add(changes_, name + "'s extent", shape[axis], {0, 1, any(2, 6)});
  add(changes_, name + "'s stride", strides[axis], {0, any(-9, 9)});
  change(" is dense", [&array] { array.strides = nullptr; });
  change(" holds noise", [this, data = static_cast<std::byte*>(array.data)] {
    std::generate_n(data, kReach, [&] { return std::byte(random_()); });
  });
  if (first_input_)
    change(" lies near the input", [&array, near = first_input_ + 8 * any(-2, 2)] { array.data = near; });

  // The same extent in every array, so that they still agree. A plan takes any size.
  const int64_t to = plans_ && any(0, 1) == 1 ? (int64_t{1} << any(20, 56)) - any(0, 1) : any(0, 1);
  change("'s extent is another everywhere", [this, from = shape[axis], to] {
    for (int64_t* each : shapes_) std::replace(each, each + kMostAxes, from, to);
  });
}

std::string Spoiler::apply(const std::vector<Edit>& edits) {
  std::string done;
  for (int left = edits.empty() ? 0 : 1 + int(random_() % 3); left > 0; --left) {
    const Edit& edit = edits[random_() % edits.size()];
    edit.apply();
    done += edit.name + "; ";
  }
  return done;
}

}  // namespace softly::test
