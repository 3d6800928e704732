#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "plait/base/error.h"
#include "stablehlo/stablehlo.h"

namespace plait::stablehlo {

using detail::text;
using ir::Attr;
using ir::Op;
using ir::Operation;

/// A value of the module that is being written.
struct Value {
  std::string name;
  Type type;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
};
using Values = std::vector<Value>;
using Types = std::vector<Type>;

/// "tensor<2x3xf32>" and "array<i64: 2, 3>".
std::string spelled(const Type& type);
std::string array(const Dims& dims);
/// The `padding` attribute of windows and convolutions.
std::string padding(const Dims& low, const Dims& high);

/// Writes one module, in MLIR's generic form, whose syntax is the same in every version of StableHLO. Primitives that
/// StableHLO lacks, or defines otherwise, are written in terms of other primitives through `apply`.
class Writer {
 public:
  explicit Writer(Target target) : target_(std::move(target)) {}

  std::string module(const ir::Program& program);

 private:
  using Body = detail::FunctionRef<Values(const Values&)>;

  // writer.cpp
  Values fresh(const Types& types);
  Values write_all(std::string_view op, const Values& operands, const Types& results, std::string_view attributes = {},
                   const std::vector<std::string>& regions = {});
  Value write(std::string_view op, const Values& operands, const Type& result, std::string_view attributes = {},
              const std::vector<std::string>& regions = {});
  /// The text of a region, which may also use the values around it.
  std::string region(const Types& parameters, Body body);
  /// The region that combines two scalars.
  std::string combiner(Op combine, DType dtype);
  Values walk(const ir::Program& program, const Values& arguments);
  /// The same after the passes.
  Values run(const ir::Program& program, const Values& arguments);
  Value apply(const Operation& operation, const Values& operands = {});
  Value constant(Scalar value, DType dtype);
  Value constant(const Type& type, const void* elements);
  Value view(const Operation& operation, const Value& x, const Type& result);
  /// Axis i of `x` becomes axis `axes[i]` of `shape`.
  Value spread(const Value& x, const Shape& shape, const Dims& axes);
  Value collective(const Operation& operation, const Values& operands, const Type& result);
  Values control(const Operation& operation, const Values& operands, const Types& results);
  Values loop(const Values& initial, Body test, Body step);
  Values scan(const Operation& operation, const Values& operands, const Types& results);

  // elementwise.cpp
  Value elementwise(const Operation& operation, Values operands, const Type& result);
  Value compare(std::string_view direction, const Value& a, const Value& b, std::string_view float_order = "FLOAT");
  Value convert(const Value& x, DType dtype);
  Value cast(const Value& x, DType dtype) { return apply(ir::convert(dtype), {x}); }
  Value select(const Value& condition, const Value& a, const Value& b) { return apply(Op::select, {condition, a, b}); }
  /// `op` of a tensor and a number.
  Value with(Op op, const Value& x, Scalar number) { return apply(op, {x, constant(number, x.dtype())}); }

  // indexing.cpp
  Value indexing(const Operation& operation, const Values& operands, const Type& result);
  Value clamped(Value index, std::int64_t low, std::int64_t high, DType dtype);
  struct Indices;
  Indices places(const Shape& shape, int axis, const Values& indices);
  Value gather(const Value& x, int axis, const Values& indices, const Type& result);
  Value scatter(Op combine, const Value& x, const Value& updates, int axis, Values indices);
  Value argsort(const Operation& operation, const Value& x, const Type& result);

  // windows.cpp
  Value windowed(const Operation& operation, const Values& operands, const Type& result);
  Values reduce_windows(const ir::Window& window, const Values& operands, const Values& initial,
                        const std::string& combine);
  Value window_choice(Op combine, const ir::Window& window, const Value& x);
  Values chosen_coordinates(const ir::Window& window, const Value& choice);
  Value put_in_tiles(const ir::Window& window, const Value& values, const Value& choice, const Shape& shape);
  Value contraction(const Operation& operation, const Values& operands, const Type& result);
  Value convolution(const Operation& operation, Values operands, const Type& result);

  // taps.cpp
  struct Sweep;
  Values taps(const Sweep& sweep, const Value& x, Scalar fill);
  Value sum_of_taps(const Sweep& sweep, detail::FunctionRef<Value(std::int64_t)> values_of);
  Value window_by_taps(const Operation& operation, const Value& x);
  Value put_by_taps(const ir::Window& window, const Value& values, const Value& choice, const Shape& shape);
  Value convolution_by_taps(const Operation& operation, const Values& operands, const Type& result);

  Target target_;
  std::string text_;
  std::string indent_ = "    ";
  std::size_t names_ = 0;
};

}  // namespace plait::stablehlo
