// Describes a RowPlan in words, for softly_explain.
#include <array>
#include <bit>

#include "core/error.hpp"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {
namespace {

using core::counted;
using core::text;

const char* name_of(Copy copy) {
  return copy == Copy::bulk           ? "bulk copies"
         : copy == Copy::asynchronous ? "asynchronous copies"
                                      : "plain loads";
}

const char* name_of(Reader reader) {
  return std::array{"", ", options of rows", ", usual options", ", general"}[size_t(reader)];
}

std::string pieces_of(const RowPlan& plan) {
  if (!plan.split) return plan.pieces > 1 ? text("clusters of ", plan.pieces) : "one block";
  int merges = 1;
  for (int64_t most = RowPlan::kFanIn; most < plan.pieces; most *= RowPlan::kFanIn) ++merges;
  return counted(merges, "merge");
}

/// Kernels come in sizes that are powers of two.
unsigned capacity(int slots) { return std::bit_ceil(unsigned(slots)); }

const char* way_of(bool scattered) { return scattered ? "scattered" : "by element"; }

std::string layout_of(const RegisterRows& shape, const RowPlan& plan) {
  return text(plan.split ? "split " : "", "register rows (", counted(shape.parts.count, "team"), " of ",
              counted(shape.parts.lanes, "lane"), " with ", counted(capacity(shape.slots), "slot"), ", ",
              pieces_of(plan), name_of(plan.reader), ", ",
              shape.width > 1 ? "in packs" : way_of(shape.scattered), ");");
}

const char* name_of(const TileLayout& tile) { return tile.flat ? "flat" : "in ranges"; }

std::string layout_of(const TiledRows& shape, const RowPlan& plan) {
  return text(shape.width.value > 1 ? "tiled tables (" : "tiled rows (", counted(shape.lanes.value, "lane"),
              " with ", counted(capacity(shape.slots), "slot"), name_of(plan.reader), ", read ",
              name_of(shape.inputs[0]), " with ", name_of(shape.copy), ", written ", name_of(shape.output),
              "); ", counted(shape.turns, "turn"), ",");
}

std::string layout_of(const StagedRows& shape, const RowPlan& plan) {
  return text(plan.split ? "split" : "staged", " rows (", counted(shape.parts.count, "warp"), ", ",
              pieces_of(plan), name_of(plan.reader), ", ", name_of(shape.copy), "); ", shape.parts.length,
              " elements a warp,");
}

std::string layout_of(const RegisterColumns& shape, const RowPlan& plan) {
  return text(plan.split ? "split " : "", "register columns (", counted(capacity(shape.slots), "slot"),
              ", up to ", counted(capacity(shape.down.value), "thread"), ", ", pieces_of(plan),
              name_of(plan.reader), ", ", way_of(shape.scattered), "); ", shape.across.value,
              " threads across and ", shape.down.value, " down,");
}

const char* name_of(PackLayout layout) { return layout == PackLayout::aligned ? "in packs" : "by element"; }

std::string layout_of(const StagedColumns& shape, const RowPlan& plan) {
  return text(plan.split ? "split" : "staged", " columns (", shape.across, " threads across and ", shape.down,
              " down, ", pieces_of(plan), name_of(plan.reader), ", read ",
              name_of(shape.layouts[core::kInput]), ", written ", name_of(shape.layouts[core::kOutput]),
              "); ", counted(shape.turns, "turn"), ",");
}

std::string layout_of(const Sum& shape, const RowPlan& /*plan*/) {
  return text("sums (", counted(shape.down, "thread"), " each);");
}

}  // namespace

std::string explain(const core::Extents& problem, const RowPlan& plan) {
  return text(std::visit([&](const auto& shape) { return layout_of(shape, plan); }, plan.strategy), " ",
              counted(plan.groups * plan.pieces, "block"), " of ", plan.threads, " threads and ",
              plan.shared_bytes, " shared bytes for ", counted(problem.rows, "row"), " of ", problem.length,
              plan.split ? text(", ", plan.scratch_bytes, " bytes of scratch") : "");
}

}  // namespace softly::cuda
