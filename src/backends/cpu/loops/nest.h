#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/op.h"
#include "plait/base/scalar.h"

// A loop nest: what one kernel computes, as scalar expressions of its loop variables. It is the step between tensor
// ops and vector code.
namespace plait::cpu {

using NodeId = std::int32_t;
/// One bit for each loop of a nest.
using LoopSet = std::uint64_t;

/// A constant plus multiples of index nodes, ordered by node.
struct Affine {
  std::int64_t constant = 0;
  std::vector<std::pair<NodeId, std::int64_t>> terms;

  Affine(std::int64_t value = 0) : constant(value) {}
  static Affine of(NodeId node);

  std::int64_t coefficient(NodeId node) const;
  friend Affine operator+(const Affine& a, const Affine& b);
  friend Affine operator*(Affine a, std::int64_t factor);
  friend Affine operator-(const Affine& a, const Affine& b) { return a + b * -1; }
  friend auto operator<=>(const Affine&, const Affine&) = default;
};

enum class Kind : std::uint8_t {
  // Index nodes, which appear only as terms of an `Affine`.
  variable,  ///< The variable of loop `number`.
  scaled,    ///< `affine` times the kernel's run-time size `number`.
  quotient,  ///< `affine` divided by `number`, rounded down.
  bounded,   ///< The integer operand if it is from 0 to below `number`, else 0.
  // Values.
  constant,  ///< The bits in `number`.
  index,     ///< `affine` as an `i64`, converted to `dtype`.
  in_range,  ///< Whether `affine`, or the integer operand if there is one, is from 0 to below `number`.
  load,      ///< Element `affine` of buffer `number`. Where the optional operand is false, memory is not touched.
  apply,     ///< The elementwise `op`.
  fold,      ///< The operand combined by `op` over the loops in the set `number`.
};

struct Node {
  Kind kind;
  DType dtype = i64;
  std::int64_t number = 0;
  Affine affine;
  std::vector<NodeId> operands;
  ir::Op op = ir::Op::add;

  /// Calls `visit` with each node that this one is computed from.
  void for_each_input(const auto& visit) const {
    for (const auto& term : affine.terms) visit(term.first);
    for (const NodeId operand : operands) visit(operand);
  }
  friend auto operator<=>(const Node&, const Node&) = default;
};

struct Loop {
  NodeId variable = 0;
  /// The number of iterations, unless that is the kernel's run-time size `size`.
  std::int64_t extent = 0;
  std::optional<int> size;
};

struct Store {
  int buffer = 0;
  Affine address;
  NodeId value = 0;
};

struct Range {
  std::int64_t least = 0, most = 0;
};

/// Equal nodes are made once, and a node's inputs have lower ids.
class Nest {
 public:
  static constexpr int most_loops = 64;
  /// For a nest with one shared loop.
  static constexpr int first_free_size = 2;

  const Node& operator[](NodeId id) const { return nodes_[id]; }
  NodeId size() const { return static_cast<NodeId>(nodes_.size()); }
  const std::vector<Loop>& loops() const { return loops_; }
  /// The loops whose variables a node or an index depends on.
  LoopSet loops_of(NodeId id) const { return loop_sets_[id]; }
  LoopSet loops_of(const Affine& affine) const;
  Range range_of(const Affine& affine) const;

  /// Adds a loop and returns its number.
  int add_loop(std::int64_t extent, std::optional<int> size = std::nullopt);
  Affine variable(int loop) const { return Affine::of(loops_[loop].variable); }

  // These simplify what they can prove from the ranges of the loops.
  Affine quotient(const Affine& dividend, std::int64_t divisor);
  Affine scaled(const Affine& index, int size);
  /// The integer `value` as an index below `limit`, and whether it really is one.
  std::pair<Affine, NodeId> bounded(NodeId value, std::int64_t limit);
  NodeId constant(Scalar value, DType dtype);
  NodeId index(const Affine& affine, DType dtype);
  NodeId in_range(const Affine& affine, std::int64_t limit);
  NodeId load(int buffer, DType dtype, const Affine& address, std::optional<NodeId> guard = std::nullopt);
  /// `dtype` is that of the result.
  NodeId apply(ir::Op op, DType dtype, std::vector<NodeId> operands);
  NodeId both(NodeId a, NodeId b) { return apply(ir::Op::bit_and, boolean, {a, b}); }
  NodeId select(NodeId condition, NodeId a, NodeId b) {
    return apply(ir::Op::select, nodes_[a].dtype, {condition, a, b});
  }
  NodeId fold(ir::Op combine, LoopSet over, NodeId value);

  std::optional<NodeId> find(const Node& node) const;
  /// The value of a boolean node, if it is a constant.
  std::optional<bool> truth(NodeId id) const;
  /// Which nodes the stores need.
  std::vector<bool> live_nodes() const;
  /// Equal for nests that compile to the same code.
  std::string fingerprint() const;

  /// The loops around the stores, outermost first. The others belong to folds.
  std::vector<int> order;
  /// Whether the innermost of them runs in vectors. If not, the folds' own innermost loops do.
  bool vectorized = true;
  /// The loops whose ranges are given at run time, so that threads can share them. The run-time sizes start with where
  /// each begins and ends.
  std::vector<int> shared_loops;
  /// A power of two that the lanes of the vector loop may not exceed.
  int most_lanes = 1 << 10;
  /// Whether an index may need more than 32 bits.
  bool wide_indices = true;
  /// In elements, where they are known.
  std::vector<std::int64_t> buffer_sizes;
  std::vector<Store> stores;

 private:
  NodeId intern(Node node, Range range = {});

  std::vector<Loop> loops_;
  std::vector<Node> nodes_;
  std::vector<LoopSet> loop_sets_;
  std::vector<Range> ranges_;
  std::map<Node, NodeId> interned_;
};

}  // namespace plait::cpu
