#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "ir/program.h"
#include "passes/axis_paths.h"

// The state that the files of `shard_batch` share.
namespace plait::passes {

/// What each replica holds of a value of the whole-batch program.
struct Layout {
  enum Kind : std::uint8_t {
    whole,    ///< All of it.
    split,    ///< Its own rows of the batch, and padding.
    partial,  ///< A term. The value is the sum of all replicas' terms, which waits until something needs it.
  };

  Kind kind = whole;
  /// For `split`. The axis may be the batch's merged with others: it is [outer, batch, inner], flattened.
  int axis = 0;
  std::int64_t outer = 1, inner = 1;

  /// The same split along another axis, or the whole value if that axis is absent.
  Layout along(int other) const { return other == AxisPath::absent ? Layout() : Layout{split, other, outer, inner}; }
  friend auto operator<=>(const Layout&, const Layout&) = default;
};
using Layouts = std::vector<Layout>;

/// How the batch's rows lie over the replicas, and the instructions that depend on that.
class BatchRows {
 public:
  explicit BatchRows(std::vector<std::int64_t> counts);

  std::int64_t replica_count() const { return std::ssize(counts_); }

  /// The type that a replica holds of a value of type `whole`.
  Type local(const Type& whole, const Layout& layout) const;

  /// For each position along a replica's split axis, its position along the whole axis.
  ir::Value positions(ir::Builder& builder, const Layout& layout) const;
  /// `x` with `fill` in place of its padding.
  ir::Value masked(ir::Builder& builder, ir::Value x, const Layout& layout, Scalar fill) const;
  /// A replica's part of the whole `x`.
  ir::Value taken(ir::Builder& builder, ir::Value x, const Layout& layout) const;
  /// The whole value, from each replica's part `x`.
  ir::Value gathered(ir::Builder& builder, ir::Value x, const Layout& layout) const;

 private:
  DType position_dtype(const Layout& layout) const;

  std::vector<std::int64_t> counts_;
  std::int64_t total_, padded_;
  bool has_padding_;
};

/// Shards one program or region.
class Sharder {
 public:
  /// `source` is what `prepared` gave.
  Sharder(ir::ProgramPtr source, const Layouts& parameters, const BatchRows& rows);

  /// The program as one device would run it, with the calls inlined and nothing that is empty or unused.
  static ir::ProgramPtr prepared(const ir::Program& program);

  /// The layouts in which the results come out.
  Layouts results() const { return layouts_of(source_->results()); }
  ir::ProgramPtr finish(const Layouts& results) { return builder_.finish(in_layouts(source_->results(), results)); }

 private:
  using Value = ir::Value;
  using Values = ir::Values;
  using Instruction = ir::Instruction;

  /// A way to do an instruction on a part of the batch.
  struct Plan {
    Layouts operands;
    /// `partial` if the batch is combined, in whatever way.
    Layout result;
    std::optional<std::size_t> counter;
  };

  // shard_batch.cpp
  Layouts layouts_of(const Values& values) const { return ir::look_up(layouts_, values); }
  void define(Value value, const Layout& layout, Value local);
  Value in_layout(Value value, const Layout& layout);
  Values in_layouts(const Values& values, const Layouts& layouts);
  Value in_whole(Value value);
  bool is_zero(Value value) const;

  void shard(const Instruction& instruction);
  static Plan plan_along(const AxisPath& path, const Layout& split);
  std::optional<Plan> plan_for_operands(const Instruction& instruction) const;
  std::optional<Plan> plan_for_result(Value value, const Layout& layout) const;
  Value add_split(const Instruction& instruction, const Plan& plan);
  void add_combined(const Instruction& instruction, const Plan& plan);

  // shard_control.cpp
  void shard_check(const Instruction& check);
  void shard_host_effect(const Instruction& effect);
  void shard_control(const Instruction& instruction);
  void shard_cond(const Instruction& cond);
  void shard_composite(const Instruction& call);
  void shard_loop(const Instruction& instruction);
  void add_control(const Instruction& instruction, std::vector<ir::ProgramPtr> regions, const Layouts& operands,
                   const Layouts& results);

  ir::ProgramPtr source_;
  const BatchRows& rows_;
  ir::Builder builder_;
  /// For each value of the source, the layout in which it was first made.
  Layouts layouts_;
  /// What stands for a value of the source in each layout that has been needed.
  std::map<std::pair<Value, Layout>, Value> forms_;
};

}  // namespace plait::passes
