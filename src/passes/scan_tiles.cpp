// Writes a `RowRun` as a scan. Its inputs become stacks of tiles, and its stacked outputs whole values again. Both are
// mere reshapes where the tiles are contiguous and divide the rows evenly.

#include "base/lists.h"
#include "ir/composites.h"
#include "passes/row_run.h"

namespace plait::passes {
namespace {

using ir::Attr;
using ir::Builder;
using ir::Instruction;
using ir::Op;
using ir::Value;
using ir::Values;
using Cut = RowRun::Cut;
constexpr int whole = RowRun::whole;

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

class ScanWriter {
 public:
  ScanWriter(const RowRun& run, std::int64_t tile_rows, Builder& builder)
      : run_(run), rows_(tile_rows), count_((run.rows + tile_rows - 1) / tile_rows), outer_(builder) {}

  void write(Values& renamed, detail::FunctionRef<void(ir::Operation&, Values&)> finish) {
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

    ir::Operation scan = ir::scan(count_, constants, 0, false, body_.finish(std::move(results)));
    finish(scan, operands_);
    const Values stacks = outer_.add_all(std::move(scan), operands_);
    for (auto stack = stacks.begin(); const Cut& cut : run_.outputs) renamed[cut.first] = unstacked(cut, *stack++);
  }

 private:
  Type tile_type(const Cut& cut) const { return tile_type(run_.program, cut); }
  Type tile_type(const ir::Program& source, const Cut& cut) const {
    const auto [dtype, shape] = source.type(cut.first);
    return {dtype, cut.second == whole ? shape : shape.with(cut.second, shape[cut.second] / run_.rows * rows_)};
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
    x = outer_.add(ir::reshape({lines, length}), {x});
    // The last tile is filled with the first rows again, since zeros could lead to NaN and so to slow paths.
    if (const std::int64_t missing = count_ * width - length; missing > 0)
      x = outer_.add(ir::concatenate(1), {x, cropped(outer_, x, {lines, missing})});
    return swapped(x, lines, count_, width);
  }
  Value unstacked(const Cut& cut, Value stack) {
    const auto [lines, length, width] = columns_of(cut);
    return outer_.add(ir::reshape(run_.program.type(cut.first).shape),
                      {cropped(outer_, swapped(stack, count_, lines, width), {lines, length})});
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
    if (family(operation.op) == ir::Family::fused) operation.regions = {region_for_tile(*operation.regions[0], axis)};
    body_.stand_for(operation.label);
    if (operation.op == Op::iota && operation.integer(Attr::axis) == axis) {
      const DType wide = Scalar(type.shape[axis] * count_).fits(i32) ? i32 : i64;
      const Value start = body_.add(
          Op::mul, {row_of(outer_.add(ir::iota(wide, {count_}, 0))), body_.add(ir::constant(type.shape[axis], wide))});
      operands = {body_.add(Op::add, {start, body_.add(ir::iota(wide, type.shape, axis))})};
      operation = ir::convert(type.dtype);
    }
    const Values results = body_.add_all(std::move(operation), std::move(operands));
    for (std::size_t i = 0; i < results.size(); ++i) tiles_[{member.results[i], axis}] = results[i];
  }

  /// A fused op's kernel reads the types in its region, so those shrink to a tile too.
  ir::ProgramPtr region_for_tile(const ir::Program& region, int axis) const {
    const std::vector<int> axes = axes_along(region, axis).value_or(std::vector<int>());
    const auto type = [&](Value value) { return tile_type(region, {value, axes[value]}); };
    Builder builder;
    Values renamed(region.value_count());
    for (const Value parameter : region.parameters()) renamed[parameter] = builder.parameter(type(parameter));
    for (Instruction step : region.instructions()) {
      step.operation = with_shape(step.operation, type(step.result()).shape);
      if (step.op() == Op::call)
        step.operation = on_padded(step.operation, detail::each(step.operands, type), detail::each(step.results, type));
      copy(step, builder, renamed);
    }
    return builder.finish(ir::look_up(renamed, region.results()));
  }

  const RowRun& run_;
  const std::int64_t rows_, count_;
  Builder& outer_;
  Builder body_;
  Values operands_;
  std::map<Cut, Value> tiles_;
};

}  // namespace

void scan_tiles(const RowRun& run, std::int64_t tile_rows, const Instruction* first, Builder& builder, Values& renamed,
                detail::FunctionRef<void(ir::Operation&, Values&)> finish) {
  // What the scan replaces, and the first copy of what waits for it, become dead code.
  const std::span replaced(first, run.end);
  for (const Instruction& instruction : replaced) copy(instruction, builder, renamed);
  ScanWriter(run, tile_rows, builder).write(renamed, finish);
  for (const Instruction& instruction : replaced) {
    if (run.waiting.contains(&instruction)) copy(instruction, builder, renamed);
  }
}

}  // namespace plait::passes
