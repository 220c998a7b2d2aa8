// Holds the arguments of one valid C call, and knows the ways in which each can be spoilt.
#pragma once

#include <softly/softly.h>

#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

namespace softly::test {

class Spoiler {
 public:
  /// `fixed` is needed and `given` optional, and both are read. The other two are written.
  enum class Use : uint8_t { fixed, given, result, extra };
  using Shape = std::vector<int64_t>;
  using Values = std::vector<int32_t>;

  /// A call that `plans` reads no array's data.
  Spoiler(uint64_t seed, bool plans) : random_(seed), plans_(plans) {}

  /// Points `slot` at a new array. Integers are `values`, and then 0.
  void array(const softly_array*& slot, Use use, softly_dtype dtype, const Shape& shape,
             const Values& values = {});

  /// The same for an argument of the function itself.
  const softly_array*& array(Use use, softly_dtype dtype, const Shape& shape, const Values& values = {}) {
    const softly_array*& slot = keep<const softly_array*>();
    array(slot, use, dtype, shape, values);
    return slot;
  }

  /// A struct that leads with its size, filled with its defaults.
  template <class Struct>
  Struct*& sized(softly_status (*fill)(Struct*, size_t), bool needed) {
    Struct*& slot = keep<Struct*>(&keep<Struct>());
    fill(slot, sizeof(Struct));
    refuses(slot->size, {0, 4, sizeof(Struct) - 1, sizeof(Struct) + 8, SIZE_MAX});
    (needed ? faults_ : changes_).push_back({"a struct is NULL", [&slot] { slot = nullptr; }});
    return slot;
  }

  /// Where the call leaves a number or a pointer.
  template <class T>
  T*& answer() {
    T*& slot = keep<T*>(reinterpret_cast<T*>(memory_.emplace_back(sizeof(T), std::byte{0x7b}).data()));
    faults_.push_back({"the answer's place is NULL", [&slot] { slot = nullptr; }});
    return slot;
  }

  /// Declares values that the call must refuse, and others that it may.
  template <class T>
  T& refuses(T& field, const std::vector<std::type_identity_t<T>>& bad,
             const std::vector<std::type_identity_t<T>>& odd = {}) {
    add(faults_, "a field", field, bad);
    add(changes_, "a field", field, odd);
    return field;
  }

  template <class T>
  T& keep(T value = {}) {
    return *static_cast<T*>(kept_.emplace_back(std::make_shared<T>(value)).get());
  }

  /// Each does a few things, and says which. After the first the call must fail. After the second it may, but
  /// all its arrays are still within their memory.
  std::string spoil() { return apply(faults_); }
  std::string change() { return apply(changes_); }

  /// All that the call could write.
  [[nodiscard]] const auto& memory() const { return memory_; }

 private:
  struct Edit {
    std::string name;
    std::function<void()> apply;
  };

  template <class T>
  static void add(std::vector<Edit>& edits, const std::string& name, T& field,
                  const std::vector<std::type_identity_t<T>>& values) {
    for (const T value : values)
      edits.push_back({name + " is " + std::to_string(value), [&field, value] { field = value; }});
  }

  void add_faults(const std::string& name, softly_array& array, int64_t* shape, int64_t* strides,
                  bool written);
  void add_changes(const std::string& name, softly_array& array, int64_t* shape, int64_t* strides);
  std::string apply(const std::vector<Edit>& edits);

  std::mt19937_64 random_;
  bool plans_;
  std::deque<std::vector<std::byte>> memory_;
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<Edit> faults_, changes_;
  std::vector<int64_t*> shapes_;
  std::byte* first_input_ = nullptr;
};

}  // namespace softly::test
