// Where the rows of a batch are independent through a run of instructions, a tile of them can go through the whole run
// by itself. Its values then stay in one core's cache, threads meet at no barrier, and attention's scores never exist
// all at once. With 16 rows in tiles of 4:
//
//   %h: f32[16, 9, 9, 64] = conv %x %v            %y = scan count=4 parallel %v %w %x {
//   %r = max %h 0                         =>        %h: f32[4, 9, 9, 64] = conv %tile %v
//   %y = conv %r %w                                 ...
//
// A run grows from a matmul or convolution along `axis_paths`, and an estimate of its cycles chooses the tile or none.

#include "backends/cpu/graph/tile_batch.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "backends/cpu/graph/graph_passes.h"
#include "base/lists.h"
#include "base/thread_pool.h"
#include "ir/composites.h"
#include "passes/axis_paths.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Builder;
using ir::Family;
using ir::Instruction;
using ir::Op;
using ir::Value;
using ir::Values;
using passes::AxisPath;

/// The axis to cut of an operand that every tile reads all of, such as a weight.
constexpr int whole = AxisPath::absent;

/// A value and the axis along which it is cut.
using Cut = std::pair<Value, int>;

bool multiplies(Op op) { return ir::is_in<Family::contraction, Family::fused>(op) && op != Op::winograd_filter; }
/// Effects keep their order, and an update in place must not overtake a reader.
bool ends_a_run(Op op) {
  return ir::is_in<Family::effect, Family::control>(op) || op == Op::scatter || op == Op::dynamic_update;
}
bool is_leading(const Shape& shape, int axis) { return axis == whole || shape.slice(0, axis).product() == 1; }

/// Instructions whose rows are independent. One that starts at attention's scores takes in no other matmuls than
/// attention's, since its tiles are too small to pay for reading weights.
class Run {
 public:
  /// It takes no work from before `floor`.
  Run(const ir::Program& source, const passes::Users& users, const Instruction* floor, const Instruction& seed)
      : program(source), is_attention(is_score(source, seed)), end(&seed), users_(users) {
    add_users(seed);
    add_producers(floor);
  }

  bool is_inside(const Instruction* step) const { return inside_.contains(step); }
  bool is_dependent(const Instruction& instruction) const {
    return !instruction.results.empty() && dependent_.contains(instruction.result());
  }
  /// Whether the cycles of this member count. Attention within a run of layers has tiles of its own.
  bool is_costed(const Instruction& member) const {
    const bool is_fused_attention = member.op() == Op::attention || member.op() == Op::attention_grad;
    return multiplies(member.op()) && !is_fused_attention && (is_attention || !is_batched(member));
  }

  const ir::Program& program;
  const bool is_attention;
  const Instruction* end;
  /// The length of each axis that is cut is a multiple of this.
  std::int64_t rows = 0;
  /// In the program's order, with the axis of each one's result and those of its operands.
  std::map<std::pair<const Instruction*, int>, std::vector<int>> members;
  std::set<Cut> inputs, outputs;

 private:
  static bool is_batched(const Instruction& instruction) {
    return instruction.op() == Op::dot && !instruction.operation.dims(Attr::lhs_batch).empty();
  }
  const Shape& shape(Value value) const { return program.type(value).shape; }
  bool escapes(Value value) const {
    return !std::ranges::all_of(users_[value], [&](const Instruction* user) { return is_inside(user); });
  }

  /// Adds the instruction along its first path that leaves `fewest_rows` and that `suits`.
  const AxisPath* add(const Instruction& instruction, std::int64_t fewest_rows, const auto& suits) {
    if (is_attention && multiplies(instruction.op()) && !is_batched(instruction)) return nullptr;
    paths_ = passes::axis_paths(program, instruction);
    for (const AxisPath& path : paths_) {
      if (path.result == whole || path.counter || !suits(path)) continue;
      std::int64_t common = std::gcd(rows, shape(instruction.result())[path.result]);
      if (instruction.op() == Op::reshape) common = std::gcd(common, shape(instruction.operands[0])[path.operands[0]]);
      if (common < fewest_rows) continue;
      rows = common;
      members[{&instruction, path.result}] = path.operands;
      inside_.insert(&instruction);
      return &path;
    }
    return nullptr;
  }

  /// It stops at the first matmul that has to wait for it, such as a weight's gradient, since all that waits is held in
  /// memory.
  void add_users(const Instruction& seed) {
    std::map<Value, int> axes;
    for (const Instruction& next : std::span(&seed, std::to_address(program.instructions().end()))) {
      if (ends_a_run(next.op())) break;
      const bool follows = std::ranges::any_of(next.operands, [&](Value x) { return dependent_.contains(x); });
      if (!follows && &next != &seed && !(is_attention && is_score(program, next))) continue;
      // Rows that a reshape has merged may turn out to be fewer examples, which is as good while each thread has one.
      const std::int64_t enough = is_attention ? rows : std::min<std::int64_t>(rows, detail::pool_size());
      const AxisPath* path = add(next, std::max<std::int64_t>(enough, 2), [&](const AxisPath& candidate) {
        return std::ranges::equal(next.operands, candidate.operands, [&](Value x, int axis) {
          return !dependent_.contains(x) || (axes.contains(x) && axes.at(x) == axis);
        });
      });
      if (path == nullptr && multiplies(next.op())) break;
      dependent_.insert(next.results.begin(), next.results.end());
      if (path == nullptr) continue;
      for (const Value result : next.results) axes[result] = path->result;
      end = &next + 1;
    }
    for (const Cut cut : axes) {
      if (escapes(cut.first)) outputs.insert(cut);
    }
  }

  /// Whether it is a constant or positions, in any shape.
  bool is_generated(const Instruction* step) const {
    while (step != nullptr && family(step->op()) == Family::view) step = program.producer(step->operands[0]);
    return step != nullptr && family(step->op()) == Family::source;
  }

  /// What only the run needs, such as a mask or the splitting of heads, is computed for each tile too.
  void add_producers(const Instruction* floor) {
    // The latest comes first, so that all of a value's users are settled before it.
    std::set<Cut, std::greater<>> pending;
    const auto add_operands = [&](const Instruction& member, const std::vector<int>& axes) {
      for (std::size_t i = 0; i < axes.size(); ++i) {
        if (!dependent_.contains(member.operands[i])) pending.emplace(member.operands[i], axes[i]);
      }
    };
    for (const auto& [member, axes] : members) add_operands(*member.first, axes);
    while (!pending.empty()) {
      const auto [value, axis] = pending.extract(pending.begin()).value();
      const Instruction* producer = program.producer(value);
      if (producer != nullptr && producer->op() == Op::constant) continue;
      const bool is_private = producer != nullptr && producer >= floor && !ends_a_run(producer->op()) &&
                              producer->results.size() == 1 && !escapes(value);
      const auto needs_no_copy = [&](const AxisPath& path) {
        return path.result == axis && std::ranges::equal(producer->operands, path.operands, [&](Value x, int along) {
                 return is_leading(shape(x), along);
               });
      };
      const bool is_free = is_private || is_generated(producer);
      if (const AxisPath* path = axis != whole && is_free ? add(*producer, rows, needs_no_copy) : nullptr) {
        add_operands(*producer, path->operands);
      } else {
        inputs.emplace(value, axis);
      }
    }
  }

  const passes::Users& users_;

  /// The results of `add_users`, and what follows from them.
  std::set<Value> dependent_;
  std::set<const Instruction*> inside_;
  std::vector<AxisPath> paths_;
};

struct Tiling {
  /// The last tile is padded.
  std::int64_t rows, count;
  /// Whether each tile has one thread, or all threads share each of its steps.
  bool is_parallel;
};

/// Rough cycles from the start of a run to its end.
class CostModel {
 public:
  explicit CostModel(const Run& run) : run_(run) {
    for (const auto& [member, axes] : run.members) {
      const Instruction& instruction = *member.first;
      if (!run.is_costed(instruction)) continue;
      Step& step = steps_.emplace_back(Step{multiplications(instruction) / 32, bytes(instruction.result())});
      for (std::size_t i = 0; i < axes.size(); ++i)
        (axes[i] == whole ? step.weights : step.activations) += bytes(instruction.operands[i]);
    }
  }

  std::optional<Tiling> best() const {
    // A few layers would gain too little to pay for a second plan.
    if (steps_.size() < (run_.is_attention ? 2 : 4)) return std::nullopt;
    std::optional<Tiling> chosen;
    double least = 0.97 * cycles({run_.rows, 1, false});
    for (std::int64_t count = 2; count <= std::min<std::int64_t>(run_.rows, 4096); ++count) {
      const std::int64_t rows = (run_.rows + count - 1) / count;
      if (rows * (count - 1) >= run_.rows) continue;
      for (const bool is_parallel : {false, true}) {
        const Tiling tiling{rows, count, is_parallel};
        if (const double cost = cycles(tiling) + at_the_edges(tiling); cost < least) least = cost, chosen = tiling;
      }
    }
    return chosen;
  }

 private:
  /// A few steps of this size fit in a core's own cache.
  static constexpr double cached_bytes = 256 << 10;

  struct Step {
    double arithmetic, activations, weights = 0;
  };

  double bytes(Value value) const { return static_cast<double>(run_.program.type(value).bytes()); }

  double multiplications(const Instruction& step) const {
    const auto size = [&](Value value) { return static_cast<double>(run_.program.type(value).size()); };
    const Shape& left = run_.program.type(step.operands[0]).shape;
    if (step.op() == Op::dot)
      return size(step.result()) * static_cast<double>(left.at(step.operation.dims(Attr::lhs_contract)).product());
    // Each pixel meets each weight, or with Winograd's method each tile of 16.
    const double pixels = size(step.result()) / static_cast<double>(run_.program.type(step.result()).shape.back());
    return pixels * size(step.operands[1]) / (step.op() == Op::winograd_conv ? 16 : 1);
  }

  /// For a thread to read or write so many bytes, which get slower as they outgrow each cache.
  static double misses(double size) { return size * std::log2(std::max(size / cached_bytes, 1.0)) / 32; }

  double cycles(const Tiling& tiling) const {
    const double start = 500, barrier = 4000 * std::log2(threads_);
    const double share = static_cast<double>(tiling.rows) / static_cast<double>(run_.rows);
    double total = 0;
    for (const auto& [arithmetic, activations, weights] : steps_) {
      const auto on = [&](double threads, double weights_read) {
        const double own = share * activations / threads;
        return share * arithmetic / threads + own / 16 + misses(own) + weights_read / 12 + start;
      };
      // Threads that share a step may share its weights out too, but much of its data is in another's cache.
      const double each = share * activations / threads_;
      const double shared = on(threads_, std::min(weights, 2 * std::sqrt(weights * each))) + each / 12 + barrier;
      // Each thread holds a tile, and memory should not grow with their number.
      if (tiling.is_parallel && share * activations > 32 * cached_bytes) return INFINITY;
      total += tiling.is_parallel ? on(1, weights) : std::min(on(1, weights), threads_ > 1 ? shared : INFINITY);
    }
    const auto count = static_cast<double>(tiling.count);
    return tiling.is_parallel ? std::ceil(count / threads_) * total + barrier : count * total;
  }

  /// What enters and leaves a run is in memory as a whole, and is copied if it is padded or its tiles are scattered.
  /// What leaves no longer fuses with its readers.
  double at_the_edges(const Tiling& tiling) const {
    double total = 0;
    for (const auto* cuts : {&run_.inputs, &run_.outputs}) {
      for (const auto& [value, axis] : *cuts) {
        if (axis == whole) continue;
        const double own = bytes(value) / threads_;
        const bool is_copied = run_.rows % tiling.rows != 0 || !is_leading(run_.program.type(value).shape, axis);
        total += misses(own) + (is_copied ? own / 8 + misses(own) : 0) + (cuts == &run_.outputs ? own / 8 : 0);
      }
    }
    return total;
  }

  const Run& run_;
  const double threads_ = detail::pool_size();
  std::vector<Step> steps_;
};

Value padded(Builder& builder, Value x, const Shape& shape) {
  const Type type = builder.type(x);
  Dims high = shape;
  for (int axis = 0; axis < shape.size(); ++axis) high[axis] -= type.shape[axis];
  const Dims none = Dims::filled(shape.size(), 0);
  return type.shape == shape ? x
                             : builder.add(ir::pad(none, high, none), {x, builder.add(ir::constant(0, type.dtype))});
}
Value cropped(Builder& builder, Value x, const Shape& shape) {
  const ir::Operation slice = ir::slice(Dims::filled(shape.size(), 0), shape, Dims::filled(shape.size(), 1));
  return builder.type(x).shape == shape ? x : builder.add(slice, {x});
}

ir::Operation with_shape(const ir::Operation& operation, const Shape& shape) {
  return operation.has(Attr::shape) ? operation.with(Attr::shape, shape) : operation;
}

/// The same composite on fewer rows. Its body only says what the kernel computes, so it may as well pad them.
ir::Operation on_padded(const ir::Operation& call, const std::vector<Type>& operands,
                        const std::vector<Type>& results) {
  const ir::Program& source = *call.regions[0];
  Builder body;
  Values values = body.parameters(operands);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = padded(body, values[i], source.type(source.parameters()[i]).shape);
  values = body.splice(source, values);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = cropped(body, values[i], results[i].shape);
  return as_same_composite(ir::call(call.name(), body.finish(std::move(values))), call);
}

/// Writes a run as a scan over its tiles.
class ScanWriter {
 public:
  ScanWriter(const Run& run, const Tiling& tiling, Builder& builder) : run_(run), tiling_(tiling), outer_(builder) {}

  void write(Values& renamed) {
    std::int64_t constants = 0;
    for (const Cut& cut : run_.inputs) {
      if (cut.second != whole) continue;
      operands_.push_back(renamed[cut.first]);
      tiles_[cut] = body_.parameter(tile_type(cut));
      ++constants;
    }
    for (const Cut& cut : run_.inputs) {
      if (cut.second != whole)
        tiles_[cut] = body_.add(ir::reshape(tile_type(cut).shape), {row_of(stacked(cut, renamed[cut.first]))});
    }
    for (const auto& [member, axes] : run_.members) add_member(*member.first, member.second, axes);
    Values results;
    for (const Cut& cut : run_.outputs)
      results.push_back(body_.add(ir::reshape({tile_type(cut).size()}), {tiles_[cut]}));

    ir::Operation scan = ir::scan(tiling_.count, constants, 0, false, body_.finish(std::move(results)));
    if (tiling_.is_parallel) scan = scan.with(Attr::parallel, std::int64_t{1});
    pack_loop_weights(outer_, scan, operands_);
    const Values stacks = outer_.add_all(std::move(scan), operands_);
    for (auto stack = stacks.begin(); const Cut& cut : run_.outputs) renamed[cut.first] = unstacked(cut, *stack++);
  }

 private:
  Type tile_type(const Cut& cut) const { return tile_type(run_.program, cut); }
  Type tile_type(const ir::Program& source, const Cut& cut) const {
    const auto [dtype, shape] = source.type(cut.first);
    return {dtype, cut.second == whole ? shape : shape.with(cut.second, shape[cut.second] / run_.rows * tiling_.rows)};
  }

  /// A value is a matrix of `lines` by `length`, and each tile is `width` of its columns.
  struct Columns {
    std::int64_t lines, length, width;
  };
  Columns columns_of(const Cut& cut) const {
    const Shape& shape = run_.program.type(cut.first).shape;
    const std::int64_t lines = shape.slice(0, cut.second).product();
    return {lines, shape.product() / lines, tile_type(cut).size() / lines};
  }

  /// The matrix with `a` by `b` blocks of `width` elements, as `b` by `a` of them.
  Value swapped(Value x, std::int64_t a, std::int64_t b, std::int64_t width) {
    if (a > 1 && b > 1) x = outer_.add(ir::transpose({1, 0, 2}), {outer_.add(ir::reshape({a, b, width}), {x})});
    return outer_.add(ir::reshape({b, a * width}), {x});
  }

  Value stacked(const Cut& cut, Value x) {
    const auto [lines, length, width] = columns_of(cut);
    x = padded(outer_, outer_.add(ir::reshape({lines, length}), {x}), {lines, tiling_.count * width});
    return swapped(x, lines, tiling_.count, width);
  }
  Value unstacked(const Cut& cut, Value stack) {
    const auto [lines, length, width] = columns_of(cut);
    return outer_.add(ir::reshape(run_.program.type(cut.first).shape),
                      {cropped(outer_, swapped(stack, tiling_.count, lines, width), {lines, length})});
  }

  Value row_of(Value stack) {
    operands_.push_back(stack);
    const Type type = outer_.type(stack);
    return body_.parameter({type.dtype, type.shape.without({0})});
  }

  Value tile_of(const Cut& cut) {
    if (tiles_.contains(cut)) return tiles_.at(cut);
    return body_.add(run_.program.producer(cut.first)->operation.with(Attr::shape, tile_type(cut).shape));
  }

  void add_member(const Instruction& member, int axis, const std::vector<int>& axes) {
    Values operands;
    for (const Value operand : member.operands) operands.push_back(tile_of({operand, axes[operands.size()]}));
    const Type type = tile_type({member.result(), axis});
    ir::Operation operation = with_shape(member.operation, type.shape);
    if (family(operation.op) == Family::fused) operation.regions = {region_for_tile(*operation.regions[0], axis)};
    body_.stand_for(operation.label);
    if (operation.op == Op::iota && operation.integer(Attr::axis) == axis) {
      const DType wide = Scalar(type.shape[axis] * tiling_.count).fits(i32) ? i32 : i64;
      const Value start = body_.add(Op::mul, {row_of(outer_.add(ir::iota(wide, {tiling_.count}, 0))),
                                              body_.add(ir::constant(type.shape[axis], wide))});
      operands = {body_.add(Op::add, {start, body_.add(ir::iota(wide, type.shape, axis))})};
      operation = ir::convert(type.dtype);
    }
    const Values results = body_.add_all(std::move(operation), std::move(operands));
    for (std::size_t i = 0; i < results.size(); ++i) tiles_[{member.results[i], axis}] = results[i];
  }

  /// A fused op's kernel reads the types in its region, so those shrink to a tile too.
  ir::ProgramPtr region_for_tile(const ir::Program& region, int axis) const {
    const std::vector<int> axes = passes::axes_along(region, axis).value_or(std::vector<int>());
    const auto type = [&](Value value) { return tile_type(region, {value, axes[value]}); };
    Builder builder;
    Values renamed(region.value_count());
    for (const Value parameter : region.parameters()) renamed[parameter] = builder.parameter(type(parameter));
    for (Instruction step : region.instructions()) {
      step.operation = with_shape(step.operation, type(step.result()).shape);
      if (step.op() == Op::call)
        step.operation = on_padded(step.operation, detail::each(step.operands, type), detail::each(step.results, type));
      passes::copy(step, builder, renamed);
    }
    return builder.finish(ir::look_up(renamed, region.results()));
  }

  const Run& run_;
  const Tiling tiling_;
  Builder& outer_;
  Builder body_;
  Values operands_;
  std::map<Cut, Value> tiles_;
};

}  // namespace

ir::ProgramPtr tile_batch(const ir::ProgramPtr& program) {
  const std::span instructions = program->instructions();
  if (std::ranges::none_of(instructions, multiplies, &Instruction::op)) return program;
  const passes::Users users = passes::users_of(*program);
  Builder builder;
  Values renamed = passes::copy_parameters(*program, builder);
  const Instruction* floor = instructions.data();
  const Instruction* tried[2] = {floor, floor};  // Where the last run of layers ended, and the last of attention.
  for (const Instruction& seed : instructions) {
    const Instruction*& end = tried[is_score(*program, seed) ? 1 : 0];
    if (!multiplies(seed.op()) || &seed < std::max(floor, end)) continue;
    const Run run(*program, users, floor, seed);
    end = run.end;
    const std::optional<Tiling> tiling = CostModel(run).best();
    if (!tiling) continue;
    const std::span replaced(std::exchange(floor, end), end);
    for (const Instruction& instruction : replaced) {
      if (!run.is_dependent(instruction)) passes::copy(instruction, builder, renamed);
    }
    ScanWriter(run, *tiling, builder).write(renamed);
    for (const Instruction& instruction : replaced) {
      if (run.is_dependent(instruction) && !run.is_inside(&instruction)) passes::copy(instruction, builder, renamed);
    }
  }
  if (floor == instructions.data()) return program;
  for (const Instruction& rest : instructions.subspan(floor - instructions.data()))
    passes::copy(rest, builder, renamed);
  return passes::remove_dead_code(*builder.finish(ir::look_up(renamed, program->results())));
}

bool is_parallel_scan(const ir::Operation& operation) {
  return operation.op == Op::scan && operation.has(Attr::parallel);
}

}  // namespace plait::cpu
