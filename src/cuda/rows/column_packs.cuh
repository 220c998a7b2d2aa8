// What a thread of the staged columns has of a tile: one pack of adjacent columns at each of its positions,
// in shared memory and in the operands.
#pragma once

#include "cuda/rows/direct_share.cuh"

namespace softly::cuda {

template <class Op, class E>
class OperandPacks;

/// The threads down a block take the positions of its piece in turns. A thread copies and reads only its own
/// places in shared memory, so nothing here needs a barrier.
template <class Op>
struct ColumnPacks {
  using Element = typename Op::Element;
  static constexpr int kWidth = kPack<Element>;

  const Op& op;
  const StagedColumns& shape;
  int64_t row;  // of the first column
  int64_t top;  // the piece's first position
  int down;     // this thread's first, counted from there
  int turns;

  /// The place in shared memory of a thread's pack.
  static SOFTLY_DEVICE Element* place(int thread, int turn, int stream) {
    return shared_memory<Element>(int((turn * Op::kStreams + stream) * blockDim.x + thread) * 16);
  }

  [[nodiscard]] SOFTLY_DEVICE Element* at(int turn, int stream) const {
    return place(int(threadIdx.x), turn, stream);
  }
  [[nodiscard]] SOFTLY_DEVICE int64_t position(int turn) const { return top + (down + turn * shape.down); }

  /// These two count a position from the piece's first. A negative one is no thread's.
  [[nodiscard]] SOFTLY_DEVICE int turn_of(int position) const { return position >> log2_of(shape.down); }
  [[nodiscard]] SOFTLY_DEVICE bool has_position(int position) const {
    return (position & (INT_MIN + (shape.down - 1))) == down;
  }

  [[nodiscard]] SOFTLY_DEVICE Values<Pack<Element, kWidth>, Op::kStreams> packs(int turn) const {
    return generate<Op::kStreams>([&](int s) { return load<kWidth>(at(turn, s)); });
  }

  template <int Unroll, class Body>
  SOFTLY_DEVICE void each_turn(Body body) const {
#pragma unroll(Unroll)
    for (int turn = 0; turn < turns; ++turn) body(turn);
  }

  /// Calls `body(packs)` in each turn, with a pack of each stream.
  template <class Body>
  SOFTLY_DEVICE void each(Body body) const {
    each_turn<4>([&](int turn) { body(packs(turn)); });
  }

  template <class E>
  [[nodiscard]] SOFTLY_DEVICE OperandPacks<Op, E> of(Operand operand) const {
    return {*this, operand};
  }
};

/// The same packs in an operand, whose elements have the type E.
template <class Op, class E>
class OperandPacks {
  static constexpr int kWidth = ColumnPacks<Op>::kWidth;

 public:
  SOFTLY_DEVICE OperandPacks(const ColumnPacks<Op>& own, Operand operand)
      : own_(own),
        operand_(operand),
        first_(row_start<E>(problem(), operand, own.row) +
               own.position(0) * problem().dims[0].stride[operand]) {}

  [[nodiscard]] SOFTLY_DEVICE PackLayout layout() const { return own_.shape.layouts[operand_]; }
  [[nodiscard]] SOFTLY_DEVICE bool is_aligned() const { return layout() == PackLayout::aligned; }

  /// A pack's first element, unless the operand is scattered.
  [[nodiscard]] SOFTLY_DEVICE E* at(int turn) const {
    return first_ + turn * (own_.shape.down * problem().dims[0].stride[operand_]);
  }

  /// Calls `body(turn, at(turn))` in each turn.
  template <int Unroll, class Body>
  SOFTLY_DEVICE void each(Body body) const {
    E* address = first_;
    own_.template each_turn<Unroll>([&](int turn) {
      body(turn, address);
      address += own_.shape.down * problem().dims[0].stride[operand_];
    });
  }

  [[nodiscard]] SOFTLY_DEVICE E* element(int turn, int column) const {
    if (layout() != PackLayout::scattered) return strided(turn, column);
    return static_cast<E*>(problem().array[operand_].data) + scattered_offset(turn, column);
  }

  [[nodiscard]] SOFTLY_DEVICE Pack<E, kWidth> read(int turn) const {
    if (is_aligned()) return load<kWidth>(at(turn));
    if (layout() == PackLayout::broadcast) return repeat<kWidth>(*at(turn));
    if (layout() == PackLayout::strided) return gather<kWidth>([&](int i) { return *strided(turn, i); });
    Values<E, kWidth> elements;
#pragma unroll 1
    for (int i = 0; i < kWidth; ++i)
      elements[i] = read_as<E, typename Op::W>(problem().array[operand_], scattered_offset(turn, i));
    return gather<kWidth>([&](int i) { return elements[i]; });
  }

  SOFTLY_DEVICE void write(int turn, const Pack<E, kWidth>& pack) const {
    if (is_aligned()) return store(at(turn), pack);
    if (layout() != PackLayout::scattered)
      return unrolled<kWidth>([&](int i) { *strided(turn, i) = pack[i]; });
    const auto elements = generate<kWidth>([&](int i) { return pack[i]; });
#pragma unroll 1
    for (int i = 0; i < kWidth; ++i) *element(turn, i) = elements[i];
  }

 private:
  [[nodiscard]] SOFTLY_DEVICE const auto& problem() const { return own_.op.problem; }

  [[nodiscard]] SOFTLY_DEVICE E* strided(int turn, int column) const {
    return at(turn) + column * problem().dims[1].stride[operand_];
  }

  [[nodiscard]] SOFTLY_DEVICE int64_t scattered_offset(int turn, int column) const {
    return problem().row_offset(operand_, own_.row + column) +
           problem().element_offset(operand_, own_.position(turn));
  }

  const ColumnPacks<Op>& own_;
  Operand operand_;
  E* first_;
};

/// What the one thread that ends a column knows of its block's piece of it.
template <class Op>
struct ColumnPlace {
  const StagedColumns& shape;
  int column;  // in the tile
  IndexOf<Op> first;
  int count;   // 0 past the last column
  bool leads;  // the piece is the first of a column that exists

  [[nodiscard]] SOFTLY_DEVICE bool holds(PositionOf<Op> position) const {
    return position - first < PositionOf<Op>(count);
  }

  /// The first stream's, counted from the piece's first position.
  [[nodiscard]] SOFTLY_DEVICE typename Op::Element element(int position) const {
    constexpr unsigned kWidth = ColumnPacks<Op>::kWidth;
    const int thread = (position & (shape.down - 1)) * shape.across + column / kWidth;
    return ColumnPacks<Op>::place(thread, position >> log2_of(shape.down), 0)[column % kWidth];
  }
};

}  // namespace softly::cuda
