// One call of an op: it borrows the arguments' arrays, makes the results, launches, and delivers them. A
// family only says which field of the C interface each argument and result is.
#pragma once

#include <functional>
#include <memory_resource>
#include <span>
#include <string_view>
#include <vector>

#include "arguments.hpp"
#include "cuda/runtime/scratch_source.hpp"
#include "frameworks/framework.hpp"
#include "named.hpp"
#include "xla/handler.hpp"

namespace softly::python {

/// Only `run` touches an array's elements. `check` also takes tensors that have none, such as vmap's.
/// `transcribe` checks likewise, and gives what XLA needs to run the call later.
enum class Mode : uint8_t { run, explain, check, transcribe };

class Call final : cuda::ScratchSource {
 public:
  /// `op` is an Op of softly/_ops, and `arguments` a call of it. `blanks` is None, or has arrays for the
  /// results.
  Call(nb::handle op, NamedArguments& arguments, nb::handle blanks, Mode mode);

  [[nodiscard]] bool runs() const { return mode_ == Mode::run; }

  /// An argument, which is invalid if it was left out.
  [[nodiscard]] nb::handle find(std::string_view name) { return arguments_.find(name); }

  /// The same, with None for one that was left out.
  [[nodiscard]] nb::handle operator[](std::string_view name) {
    const nb::handle value = find(name);
    return value.is_valid() ? value : Py_None;
  }

  /// Refuses the first argument that nothing has asked for. `hint` ends the message.
  void refuse_unknown_arguments(const char* hint) const;

  /// Borrows the array that chooses the framework and the device. It comes before all others.
  const softly_array* input(const char* name, Access access);
  [[nodiscard]] const Array& input() const { return slots_[0].array; }
  [[nodiscard]] const Framework& framework() const { return *framework_; }

  /// Borrows a further array. None gives null.
  const softly_array* array(const char* name, Access access) { return borrow(name, (*this)[name], access); }
  const softly_array* borrow(const char* name, nb::handle object, Access access);

  /// If the argument was left out, `field` keeps its default.
  void number(const char* name, double& field) {
    if (const nb::handle value = find(name)) field = parse_real(name, value);
  }
  void number(const char* name, int64_t& field) {
    if (const nb::handle value = find(name)) field = parse_count(name, value, "an integer");
  }

  /// One number, or an array of them. If the argument was left out, `field` keeps its default.
  void per_row(const char* name, softly_real_per_row& field, Access access = Access::read_reals);
  void per_row(const char* name, softly_count_per_row& field, int64_t (*parse)(const char*, nb::handle));

  /// Makes the next result as the op declares it, or gives null if the call does not ask for it. A family
  /// that knows that it is not `wanted` saves asking the op.
  const softly_array* result(const char* name, bool wanted = true);

  /// The same for a result that is known to take after the input, which saves asking the op.
  const softly_array* result_like_input(const char* name, Dtype dtype);

  /// Takes the caller's array `argument` as the next result. None gives null, and takes nothing.
  const softly_array* result_in(const char* argument, Access access);

  /// The format in which the op declares a result.
  [[nodiscard]] Format declared_format(const char* name);

  /// Calls the C function `kRun(arguments..., target)`, or `kExplain` likewise. Gives the results, or the
  /// text.
  template <auto kRun, auto kExplain, class... Arguments>
  nb::object finish(const Arguments... arguments) {
    const char* text = nullptr;
    const auto plan = [&](const softly_target& target) { return kExplain(arguments..., &target, &text); };
    const auto start = [&](const softly_target& target) { return kRun(arguments..., &target); };
    if (mode_ != Mode::run) {
      check_status(plan(prepare_plan()));
      if (mode_ != Mode::transcribe) return nb::str(text);
      xla::Writer writer(arrays_for_xla());
      (writer.write(as_read(arguments)), ...);
      return transcript(writer.words, xla::handler<Backend::cpu, kRun, decltype(as_read(arguments))...>,
                        xla::handler<Backend::cuda, kRun, decltype(as_read(arguments))...>);
    }
    is_staged() ? launch_staged(std::cref(start), std::cref(plan)) : check_status(launch(std::cref(start)));
    return deliver();
  }

  /// Messages that start with one of these names of the C interface get the caller's name for it.
  std::array<Renaming, 2> renamings{};

 private:
  static constexpr size_t kMostArrays = 25;
  static constexpr size_t kMostResults = 8;

  enum class Role : uint8_t { read, written, made };

  /// The C structs point to `view`, which staging aims at a copy.
  struct Slot {
    Slot(const char* name, Role role, nb::handle given, Array&& array)
        : name(name), role(role), given(given), array(std::move(array)), view(this->array.c_array()) {}

    const char* name;
    Role role;
    nb::handle given;
    Array array;
    softly_array view;
  };

  /// One of the C functions, with all its arguments but the target. Made from a reference, it allocates
  /// nothing.
  using Launch = std::function<softly_status(const softly_target&)>;

  const Slot& take(const char* name, nb::handle object, Access access);
  [[nodiscard]] nb::handle declared(const char* name);
  [[nodiscard]] const Array& like(nb::handle result);
  const softly_array* add_result(const Slot* slot);
  const softly_array* make(const char* name, const Array& like, const Format& format);
  [[nodiscard]] bool is_staged() const { return backend_ != input().device.backend; }

  [[nodiscard]] bool needs_only_outlines() const { return mode_ == Mode::check || mode_ == Mode::transcribe; }

  static int32_t as_read(int32_t number) { return number; }
  template <class Struct>
  static const Struct* as_read(const Struct* pointer) {
    return pointer;
  }

  /// Those that are read, and then the results.
  [[nodiscard]] std::vector<const softly_array*> arrays_for_xla() const;
  [[nodiscard]] nb::object transcript(std::span<const int64_t> words, xla::Handler* on_cpu,
                                      xla::Handler* on_cuda);

  [[nodiscard]] softly_target prepare_plan();
  [[nodiscard]] softly_status launch(const Launch& run);
  void launch_staged(const Launch& run, const Launch& plan);
  void check_status(softly_status status) const;
  void* lend(size_t bytes) override;
  [[nodiscard]] nb::object deliver();

  nb::handle op_;
  NamedArguments& arguments_;
  nb::handle blanks_;
  Mode mode_;
  const Framework* framework_ = nullptr;
  Backend backend_ = Backend::cpu;
  nb::object declared_;  // what the op says of this call's results

  // Only those in use are set: clearing them all would slow a small call.
  alignas(Slot) std::array<std::byte, kMostArrays * sizeof(Slot)> room_;
  std::array<const Slot*, kMostResults> results_;
  size_t result_count_ = 0;

  std::pmr::monotonic_buffer_resource arena_{room_.data(), room_.size(), std::pmr::null_memory_resource()};
  std::pmr::vector<Slot> slots_{&arena_};  // it cannot grow, so they never move
  std::vector<Array> scratch_;
  std::exception_ptr scratch_failure_;
};

/// A struct of the C interface, as its softly_default_ function fills it.
template <class Struct>
Struct defaults(softly_status (*fill)(Struct*, size_t)) {
  Struct result;
  check(fill(&result, sizeof result));
  return result;
}

}  // namespace softly::python
