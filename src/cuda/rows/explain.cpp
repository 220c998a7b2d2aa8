// Describes a RowPlan in words, for softly_explain.
#include "core/error.hpp"
#include "cuda/rows/plan.hpp"

namespace softly::cuda {
namespace {

using core::counted;
using core::RowProblem;
using core::text;

const char* name_of(Copy copy) {
  return copy == Copy::bulk           ? "bulk copies"
         : copy == Copy::asynchronous ? "asynchronous copies"
                                      : "plain loads";
}

const char* name_of(Reader reader) {
  return reader == Reader::plain ? "" : reader == Reader::masked ? ", masked" : ", general";
}

std::string pieces_of(const RowPlan& plan) {
  if (!plan.split) return plan.pieces > 1 ? text("clusters of ", plan.pieces) : "one block";
  int merges = 1;
  for (int64_t most = RowPlan::kFanIn; most < plan.pieces; most *= RowPlan::kFanIn) ++merges;
  return counted(merges, "merge");
}

std::string layout_of(const RegisterRows& shape, const RowPlan& /*plan*/) {
  return text("register rows (", counted(shape.lanes, "lane"), " of ", counted(shape.packs, "pack"), ");");
}

const char* name_of(const TileLayout& tile) {
  return tile.flat ? "flat" : tile.contiguous ? "in ranges" : "by element";
}

std::string layout_of(const TiledRows& shape, const RowPlan& /*plan*/) {
  return text("tiled rows (", counted(shape.lanes, "lane"), " of ", shape.slots, " elements, read ",
              name_of(shape.inputs[0]), " with ", name_of(shape.copy), ", written ", name_of(shape.output),
              "); ", counted(shape.turns, "turn"), ",");
}

std::string layout_of(const StagedRows& shape, const RowPlan& plan) {
  return text(plan.split ? "split" : "staged", " rows (", counted(shape.parts, "team"), " of ", shape.lanes,
              " lanes, ", pieces_of(plan), name_of(plan.reader), ", ", name_of(shape.copy), "); ",
              shape.part_length, " elements a team,");
}

std::string layout_of(const HeldRows& shape, const RowPlan& plan) {
  return text("held rows (", counted(shape.staged.parts, "warp"), ", ", pieces_of(plan), "); ",
              shape.staged.part_length, " elements a warp,");
}

std::string layout_of(const TiledColumns& shape, const RowPlan& plan) {
  return text(plan.split ? "split " : "", "tiled columns (", counted(shape.lanes, "lane"), " of ",
              shape.slots, " elements, ", pieces_of(plan), name_of(plan.reader), ", read ",
              shape.kept_only ? "where kept" : text(name_of(shape.inputs[0]), " with ", name_of(shape.copy)),
              ", written ", name_of(shape.output), "); ", shape.piece_length, " by ",
              shape.width * shape.tables, " elements a tile,");
}

std::string layout_of(const SpreadColumns& /*shape*/, const RowPlan& /*plan*/) {
  return "spread columns (a block each);";
}

std::string layout_of(const StagedColumns& shape, const RowPlan& plan) {
  return text(plan.split ? "split" : "staged", " columns (", shape.across, " threads across and ",
              plan.threads / shape.across, " down, ", pieces_of(plan), ", read ",
              shape.aligned_input ? "in packs" : "by element", ", written ",
              shape.aligned_output ? "in packs" : "by element", "); ", counted(shape.turns, "turn"), ",");
}

std::string layout_of(const Sum& shape, const RowPlan& /*plan*/) {
  return text("sums (", counted(shape.down, "thread"), " each);");
}

}  // namespace

std::string explain(const RowProblem& problem, const RowPlan& plan) {
  return text(std::visit([&](const auto& shape) { return layout_of(shape, plan); }, plan.strategy), " ",
              counted(plan.groups * plan.pieces, "block"), " of ", plan.threads, " threads and ",
              plan.shared_bytes, " shared bytes for ", counted(problem.rows, "row"), " of ", problem.length,
              plan.split ? text(", ", plan.scratch_bytes, " bytes of scratch") : "");
}

}  // namespace softly::cuda
