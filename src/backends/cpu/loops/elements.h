#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "backends/cpu/kernels/view.h"
#include "backends/cpu/loops/fusion.h"
#include "backends/cpu/loops/nest.h"

namespace plait::cpu {

/// A range of positions that loops walk: the outputs of a kernel, or the elements that a fold combines.
struct IterationSpace {
  std::int64_t size;
  /// Tells apart folds of one size that are inside each other. The outputs have -1.
  int depth;
  friend auto operator<=>(const IterationSpace&, const IterationSpace&) = default;
};

/// The extents of the loops that walk each space, outermost first. A space that is not listed has one loop.
using Splits = std::map<IterationSpace, std::vector<std::int64_t>>;

/// Writes the elements of a fused cluster's values as nodes. An element is named by its row-major position alone, so a
/// reshape is nothing, and an op that needs coordinates divides. Once the loops are split to match, the quotients
/// simplify away.
class Elements {
 public:
  Elements(const ir::Program& program, const Fusion& fusion, const Cluster& cluster, const Splits& splits, Nest& nest);

  NodeId at(ir::Value value, const Affine& position) { return at(value, {position, nest_.constant(true, boolean)}); }

  /// The loops of each space, which are added on first use.
  const std::vector<int>& loops_of(const IterationSpace& space);
  const std::map<IterationSpace, std::vector<int>>& spaces() const { return spaces_; }

 private:
  /// Where the guard is false the position may be out of range, and the element is not used.
  struct GuardedIndex {
    Affine position;
    NodeId guard;
    friend auto operator<=>(const GuardedIndex&, const GuardedIndex&) = default;
  };
  using Term = detail::FunctionRef<NodeId(const Affine&)>;

  NodeId at(ir::Value value, const GuardedIndex& where);
  NodeId compute(const ir::Instruction& instruction, const GuardedIndex& where);
  const Shape& shape(ir::Value value) const { return program_.type(value).shape; }

  Affine coordinate(const Affine& position, const Shape& shape, int axis);
  Affine through(const View& view, const Shape& shape, const Affine& position);
  NodeId broadcast_at(ir::Value value, const Shape& to, const GuardedIndex& where);
  NodeId fold(ir::Op combine, std::int64_t count, std::int64_t most_unrolled, const GuardedIndex& where, Term term);

  NodeId elementwise(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId pad(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId concatenate(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId dynamic_slice(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId gather(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId reduce(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId window(const ir::Instruction& instruction, const GuardedIndex& where);
  NodeId window_put(const ir::Instruction& instruction, const GuardedIndex& where);

  const ir::Program& program_;
  const Fusion& fusion_;
  const Splits& splits_;
  Nest& nest_;
  std::map<ir::Value, int> buffers_;
  std::map<std::pair<ir::Value, GuardedIndex>, NodeId> known_;
  std::map<IterationSpace, std::vector<int>> spaces_;
};

}  // namespace plait::cpu
