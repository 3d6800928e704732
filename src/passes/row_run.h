#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "passes/axis_paths.h"
#include "passes/passes.h"

// Where the rows of a batch are independent through a run of instructions, a tile of them can go through the whole run
// by itself. With 16 rows in tiles of 4:
//
//   %h: f32[16, 9, 9, 64] = conv %x %v            %y = scan count=4 %v %w %x {
//   %r = max %h 0                         =>        %h: f32[4, 9, 9, 64] = conv %tile %v
//   %y = conv %r %w                                 ...
//
// `row_run.cpp` finds such a run, and `scan_tiles.cpp` writes the scan.
namespace plait::passes {

/// Instructions that one of `axis_paths` goes through.
struct RowRun {
  /// A value and the axis along which it is cut. That is `whole` if each tile reads all of it, as of a weight.
  using Cut = std::pair<ir::Value, int>;
  static constexpr int whole = AxisPath::absent;

  const ir::Program& program;
  /// Just after its last member.
  const ir::Instruction* end;
  /// The length of each axis that is cut is a multiple of this.
  std::int64_t rows = 0;
  /// In the program's order, with the axis of each one's results and those of its operands. Constants are neither
  /// members nor inputs.
  std::map<std::pair<const ir::Instruction*, int>, std::vector<int>> members;
  std::set<Cut> inputs, outputs;
  /// What follows from it without being a member, and so has to wait for all tiles.
  std::set<const ir::Instruction*> waiting;

  /// Whether the tiles of a value lie one after the other.
  bool is_contiguous(const Cut& cut) const {
    return cut.second == whole || program.type(cut.first).shape.slice(0, cut.second).product() == 1;
  }
};

/// Whether it is a matmul, a convolution, or a fused op that does one.
constexpr bool multiplies(ir::Op op) {
  return ir::is_in<ir::Family::contraction, ir::Family::fused>(op) && op != ir::Op::winograd_filter;
}

struct RunLimits {
  /// It takes no work from before this.
  const ir::Instruction* floor;
  /// Rows that a reshape has merged may turn out to be fewer examples. The run follows them down to this number.
  std::int64_t fewest_rows;
  /// Which instructions may be members, and which of them join even if they do not follow from the seed.
  detail::FunctionRef<bool(const ir::Instruction&)> admits, joins;
};

/// The run that starts at `seed`. It ends at the first matmul that would have to wait for it, such as a weight's
/// gradient, since all that waits is held in memory.
RowRun grow_run(const ir::Program& program, const Users& users, const ir::Instruction& seed, const RunLimits& limits);

/// Copies the instructions from `first` to the run's end, with the run as a scan over tiles of so many rows. `finish`
/// may change the scan and its operands before it is added.
void scan_tiles(const RowRun& run, std::int64_t tile_rows, const ir::Instruction* first, ir::Builder& builder,
                ir::Values& renamed, detail::FunctionRef<void(ir::Operation&, ir::Values&)> finish);

}  // namespace plait::passes
