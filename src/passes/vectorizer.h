#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/lists.h"
#include "ir/control.h"
#include "passes/aliases.h"
#include "passes/vectorize.h"

// The inside of `vectorize`.
namespace plait::passes {

/// A value of the new program that stands for one value of the old in every lane.
struct Lifted {
  ir::Value value = 0;
  /// Whether it has the lane axis, which is always the first.
  bool varies = false;
};
using LiftedList = std::vector<Lifted>;

/// Builds one vectorized program.
class Vectorizer {
 public:
  Vectorizer(std::int64_t count, Lanes lanes) : count_(count), lanes_(lanes), notes_sums_(lanes == Lanes::replicas) {}

  /// Vectorizes `program` with the lane axis on the parameters marked in `in`. The results marked in `out` are given
  /// the axis, and those that have it anyway get marked.
  static ir::ProgramPtr region(const ir::Program& program, const detail::Mask& in, detail::Mask& out,
                               std::int64_t count, Lanes lanes);

 private:
  using Mask = detail::Mask;
  using Operation = ir::Operation;
  using Value = ir::Value;

  // vectorize.cpp: the walk, and moving the lane axis.
  LiftedList parameters(const ir::Program& program, const Mask& varying);
  LiftedList run(const ir::Program& program, const LiftedList& arguments);
  Value add(Operation operation, ir::Values operands = {}) {
    return builder_.add(std::move(operation), std::move(operands));
  }
  /// The shape in one lane.
  Shape shape_of(Lifted x) const;
  /// `x` with the lane axis, even if it does not vary.
  Value spread(Lifted x);
  /// The values, with the lane axis added where `mask` asks for it.
  ir::Values spread(const LiftedList& list, const Mask& mask);
  /// `x` in a shape that broadcasts against the lanes of a value of this rank.
  Value aligned(Lifted x, int rank);
  Value reshape(Value x, const Shape& shape);
  Value move_axis(Value x, int from, int to);
  /// The sum of `x` over the lanes, by a shortcut if one is known.
  Value sum_lanes(Lifted x);
  void note_linear_sum(const Operation& operation, const LiftedList& operands, Value result);
  Lifted across_replicas(const Operation& collective, const LiftedList& operands);

  // vectorize_primitives.cpp. Some operand varies, so the result does. `shape` is the result's in one lane.
  Value primitive(const Operation& operation, const LiftedList& operands, const Shape& shape);
  Value pad(const Operation& operation, Lifted x, Lifted fill, const Shape& shape);
  Value dynamic(const Operation& operation, const LiftedList& operands);
  Value positions_from(Lifted start, std::int64_t count, std::int64_t size);
  Value indexed(const Operation& operation, const LiftedList& operands);
  Value windowed(const Operation& operation, const LiftedList& operands);
  Value dot(const Operation& operation, Lifted lhs, Lifted rhs);
  Value conv(const Operation& operation, Lifted first, Lifted second, const Shape& shape);

  // vectorize_control.cpp.
  LiftedList control(const Operation& operation, const LiftedList& operands);
  LiftedList effect(const Operation& operation, const LiftedList& operands);
  /// Runs a region in all lanes. In those that are not active it has no effects, and `kept` is as for
  /// `predicate_writes`.
  LiftedList run_masked(const ir::Program& region, const LiftedList& arguments, Lifted is_active, const Aliases& kept);
  /// The factors of a product. A shared one's gradient is a sum over the lanes, which a NaN in an idle lane would
  /// spoil.
  LiftedList without_idle_lanes(LiftedList factors);
  LiftedList call(const Operation& operation, const LiftedList& operands);
  std::optional<LiftedList> with_equal_ranks(const Operation& composite, LiftedList operands);
  /// These build a whole program: a call's rule, whose parameters marked `in` vary, as do the call's marked `results`.
  ir::ProgramPtr forward_rule(const ir::Program& rule, const Mask& in, const Mask& results);
  ir::ProgramPtr backward_rule(const ir::Program& rule, const Mask& in, const Mask& results);
  Value share_of_one_lane(Value x);
  LiftedList cond(const Operation& operation, const LiftedList& operands);
  LiftedList select_branch(const Operation& operation, Lifted predicate, LiftedList operands);
  LiftedList while_loop(const Operation& operation, const LiftedList& operands);
  LiftedList masked_loop(const Operation& operation, const LiftedList& operands);
  LiftedList scan(const Operation& operation, const LiftedList& operands);
  /// Vectorizes the body of a loop, marking in `in` the carries that come to vary.
  ir::ProgramPtr loop_body(const ir::Loop& loop, Mask& in, Mask& out) const;
  /// Whether an op whose predicate varies must run in each lane by itself. Throws if it cannot run at all.
  bool must_diverge(const Operation& operation) const;
  /// Runs the op in one lane after another.
  LiftedList lane_by_lane(const Operation& operation, const LiftedList& operands);

  std::int64_t count_;
  Lanes lanes_;
  ir::Builder builder_;
  /// Within a branch, which lanes take it.
  std::optional<Lifted> in_branch_;

  /// For some varying values, their sum over the lanes computed without them: a weight's gradient as one large
  /// product, say. Each is added beside its value, and is dead code unless `sum_lanes` asks for it.
  std::unordered_map<Value, Value> sums_;
  bool notes_sums_;
};

inline detail::Mask varying_of(const LiftedList& list) {
  return detail::each(list, [](Lifted x) { return x.varies; });
}
inline ir::Values values_of(const LiftedList& list) {
  return detail::each(list, [](Lifted x) { return x.value; });
}
LiftedList lifted(const ir::Values& values, const detail::Mask& varying);

}  // namespace plait::passes
