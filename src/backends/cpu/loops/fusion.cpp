#include "backends/cpu/loops/fusion.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/hash.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Family;
using ir::Instruction;
using ir::Op;
using ir::Value;

/// How a kernel comes to evaluate a value, from the cheapest way to the most expensive.
enum class Reuse : std::uint8_t {
  in_step,   ///< At the position of the output.
  per_row,   ///< Once for each run of outputs, so outside the inner loops.
  in_order,  ///< In order, inside the loop of a reduction.
  once,      ///< Each element at most once, in some other order.
  often,
};

struct Context {
  /// The position of the instruction that roots the kernel or is the routine.
  int cluster;
  /// Equal where the kernel evaluates the value at the same index, and so only once.
  std::uint64_t path;
  Reuse reuse;
  friend auto operator<=>(const Context&, const Context&) = default;
};

bool is_transparent(Op op) { return op == Op::reshape || op == Op::barrier; }
bool is_window(Op op) { return family(op) == Family::window; }
bool is_fold(Op op) { return op == Op::reduce || is_window(op); }

/// Whether broadcasting `from` to `to` repeats each element in one run.
bool repeats_in_runs(const Shape& from, const Shape& to) {
  const Shape padded = Shape::filled(to.size() - from.size(), 1) + from;
  const auto differing = std::ranges::mismatch(padded, to).in1;
  return std::all_of(differing, padded.end(), [](std::int64_t size) { return size == 1; });
}

class Fuser {
 public:
  explicit Fuser(const ir::Program& program)
      : program_(program),
        contexts_(program.value_count()),
        required_(program.value_count()),
        is_fresh_sum_(program.value_count()),
        uses_(program.value_count()),
        recipes_(program.value_count()),
        clusters_(program.instructions().size()) {
    fusion_.source.resize(program.value_count());
    std::iota(fusion_.source.begin(), fusion_.source.end(), 0);
  }

  Fusion run() {
    for (const Instruction& instruction : program_.instructions()) {
      for (const Value operand : instruction.operands) ++uses_[operand];
    }
    for (const Instruction& instruction : program_.instructions()) survey(instruction);
    for (const Value result : program_.results()) required_[source(result)] = true;
    for (const Instruction& instruction : program_.instructions()) write_recipe(instruction);
    for (int position = static_cast<int>(clusters_.size()) - 1; position >= 0; --position) place(position);
    for (const Value parameter : program_.parameters()) store(parameter);
    fusion_.clusters = merge_kernels(program_, std::move(clusters_), std::move(required_));

    return std::move(fusion_);
  }

 private:
  /// What computing a value afresh from stored ones would take.
  struct Recipe {
    int cost = 0;
    /// The stored values read, while they are few.
    ir::Values leaves;
  };

  Value source(Value value) const { return fusion_.source[value]; }
  const Shape& shape(Value value) const { return program_.type(value).shape; }
  std::int64_t size(Value value) const { return program_.type(value).size(); }

  bool is_fusable(const Instruction& instruction) const {
    const Op op = instruction.op();
    if (op == Op::concatenate) return instruction.operands.size() <= 4 && size(instruction.result()) <= 1 << 16;
    if (op == Op::transpose) {
      // A kernel would fetch each element of a large transposition by itself.
      const Shape& from = shape(instruction.operands[0]);
      const std::int64_t last = instruction.operation.dims(Attr::axes).back();
      return last == from.size() - 1 || from.product() < 1024 || from.back() <= 4 || from[last] <= 4;
    }
    return is_injective(op) || is_fold(op) || op == Op::pad || op == Op::dynamic_slice || op == Op::gather;
  }

  void survey(const Instruction& instruction) {
    if (is_transparent(instruction.op())) {
      fusion_.source[instruction.result()] = source(instruction.operands[0]);
      return;
    }
    const auto follows = [&](Value operand) {
      return is_fresh_sum_[source(operand)] && uses_[operand] == 1 && size(operand) == size(instruction.result());
    };
    if (takes_epilogue(instruction.op()) ||
        (is_elementwise(instruction.op()) && std::ranges::any_of(instruction.operands, follows)))
      is_fresh_sum_[instruction.result()] = true;
    if (is_fusable(instruction)) return;
    for (const Value operand : instruction.operands) required_[source(operand)] = true;
  }

  void write_recipe(const Instruction& instruction) {
    if (is_transparent(instruction.op()) || !is_fusable(instruction) || is_fold(instruction.op())) return;
    Recipe recipe{static_cast<int>(traits(instruction.op()).cost), {}};
    for (const Value operand : instruction.operands) {
      // What is expensive and much smaller will be stored.
      const std::optional<Recipe>& own = recipes_[source(operand)];
      const bool is_leaf =
          !own || required_[source(operand)] || (own->cost > 0 && 16 * size(operand) <= size(instruction.result()));
      const Recipe part = is_leaf ? Recipe{0, {source(operand)}} : *own;
      recipe.cost = std::min(recipe.cost + part.cost, 1000);
      for (const Value leaf : part.leaves) {
        if (recipe.leaves.size() < 8 && std::ranges::count(recipe.leaves, leaf) == 0) recipe.leaves.push_back(leaf);
      }
    }
    recipes_[instruction.result()] = std::move(recipe);
  }

  bool reduces_rows(const Instruction& reduce) const {
    const Shape& from = shape(reduce.operands[0]);
    const Dims& axes = reduce.operation.dims(Attr::axes);
    return from.slice(axes[0], from.size()).product() == from.at(axes).product();
  }

  bool should_inline(const Instruction& instruction, const std::vector<Context>& contexts) const {
    const Op op = instruction.op();
    const Value value = instruction.result();
    if (required_[value]) return false;
    if (op == Op::constant || op == Op::iota) return true;
    const int limit = family(op) == Family::view ? 2 * Cluster::heaviest : Cluster::heaviest;
    if (std::ranges::any_of(contexts, [&](const Context& c) { return clusters_[c.cluster].weight >= limit; }))
      return false;
    if (family(op) == Family::view) return true;
    if (is_fold(op)) {
      if (contexts.size() > 1) return false;
      // Every task repeats a reduction that is outside its share of the rows.
      const bool shares_out = size(value) >= 8 || size(instruction.operands[0]) <= 4096;
      return contexts[0].reuse == Reuse::in_step ||
             (contexts[0].reuse == Reuse::per_row && op == Op::reduce && reduces_rows(instruction) && shares_out);
    }
    const Recipe recipe = recipes_[value].value_or(Recipe());
    const auto count = std::ssize(contexts);
    const bool one_kernel = contexts.front().cluster == contexts.back().cluster;
    if (one_kernel && std::ranges::none_of(contexts, [](const Context& c) { return c.reuse == Reuse::often; })) {
      if (count == 1 || (count <= 4 && count * recipe.cost <= 80)) return true;
    }
    // An epilogue stores this where it would otherwise store the sums.
    if (is_fresh_sum_[value]) return false;
    // Redoing a few operations on one array is cheaper than writing another array and reading it back. Outside the
    // caches, so is reading two arrays in each of a few kernels, unless it would be only a mask.
    const auto arrays = std::ranges::count_if(recipe.leaves, [&](Value leaf) { return size(leaf) >= size(value); });
    if (recipe.cost <= 6 && count <= (recipe.cost == 1 && op == Op::pad ? 12 : 8) && (size(value) == 1 || arrays <= 1))
      return true;
    return size(value) >= 1 << 18 && recipe.cost <= 12 && count <= 3 && arrays <= 2 &&
           program_.type(value).dtype != boolean &&
           std::ranges::none_of(contexts, [](const Context& c) { return c.reuse == Reuse::often; });
  }

  /// The context of a value of shape `from` that is broadcast to `to` in `context`.
  static Context broadcast_in(const Context& context, const Shape& from, const Shape& to) {
    if (from.product() == to.product()) return context;
    if (from.product() == 1 || (context.reuse <= Reuse::in_order && repeats_in_runs(from, to))) {
      return {context.cluster, detail::Hasher().add(from.product()).value(), Reuse::per_row};
    }
    return {context.cluster, detail::Hasher().add(context.path).add(from).add(to).value(), Reuse::often};
  }

  Context context_of_operand(const Instruction& instruction, std::size_t index, const Context& context) const {
    const Op op = instruction.op();
    const Shape& from = shape(instruction.operands[index]);
    const Shape& to = shape(instruction.result());
    if (ir::is_elementwise(op) || op == Op::broadcast || from.product() == 1) return broadcast_in(context, from, to);
    if (op == Op::gather && index > 0) {
      const std::int64_t after = instruction.operation.integer(Attr::axis) + std::ssize(instruction.operands) - 1;
      return broadcast_in(context,
                          from + Shape::filled(shape(instruction.operands[0]).size() - static_cast<int>(after), 1), to);
    }
    Reuse reuse = std::max(context.reuse, Reuse::once);
    if (op == Op::reduce && context.reuse <= Reuse::per_row && reduces_rows(instruction)) reuse = Reuse::in_order;
    if (op == Op::gather || op == Op::window_put) reuse = Reuse::often;
    if (is_window(op) && instruction.operation.dims(Attr::window) != instruction.operation.dims(Attr::strides)) {
      reuse = Reuse::often;
    }
    const std::uint64_t step =
        op == Op::reduce ? detail::Hasher().add(from.product()).add(reuse).value() : instruction.operation.hash();
    return {context.cluster, detail::Hasher().add(context.path).add(step).add(index).value(), reuse};
  }

  std::vector<Context>& distinct_contexts(Value value) {
    std::vector<Context>& contexts = contexts_[value];
    std::ranges::sort(contexts);
    contexts.erase(std::ranges::unique(contexts).begin(), contexts.end());
    return contexts;
  }

  void store(Value value) {
    for (const Context& context : distinct_contexts(value)) {
      std::vector<Cluster::Input>& inputs = clusters_[context.cluster].inputs;
      if (inputs.empty() || inputs.back().value != value) inputs.push_back({value, true});
      inputs.back().in_step &= context.reuse == Reuse::in_step;
    }
  }

  /// All users of the instruction have been placed.
  void place(int position) {
    const Instruction& instruction = program_.instructions()[position];
    if (is_transparent(instruction.op())) return;
    if (!is_fusable(instruction)) {
      clusters_[position].routine = &instruction;
      clusters_[position].members = instruction.results;
      for (const Value result : instruction.results) store(result);
      const bool updates = instruction.op() == Op::dynamic_update || instruction.op() == Op::scatter;
      for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
        contexts_[source(instruction.operands[i])].push_back(
            {position, i, updates && i == 0 ? Reuse::in_step : Reuse::often});
      }
      return;
    }
    std::vector<Context> contexts = distinct_contexts(instruction.result());
    if (!should_inline(instruction, contexts)) {
      store(instruction.result());
      clusters_[position].members = {instruction.result()};
      contexts = {{position, 0, Reuse::in_step}};
    }
    for (const Context& context : contexts) {
      clusters_[context.cluster].weight += is_fold(instruction.op()) ? 24 : instruction.op() == Op::constant ? 0 : 1;
      for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
        contexts_[source(instruction.operands[i])].push_back(context_of_operand(instruction, i, context));
      }
    }
    contexts_[instruction.result()] = {};
  }

  const ir::Program& program_;
  Fusion fusion_;
  std::vector<std::vector<Context>> contexts_;
  /// What a routine or the caller needs in memory.
  std::vector<bool> required_;
  /// What follows from a matmul or a convolution by a chain of elementwise ops with no other users.
  std::vector<bool> is_fresh_sum_;
  std::vector<int> uses_;
  std::vector<std::optional<Recipe>> recipes_;
  /// By the position of their root; the others have no members.
  std::vector<Cluster> clusters_;
};

}  // namespace

Fusion fuse(const ir::Program& program, const ir::Values& updated) {
  Fusion fusion = Fuser(program).run();
  attach_epilogues(program, updated, fusion);
  return fusion;
}

}  // namespace plait::cpu
