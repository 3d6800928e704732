#include "ir/operation.h"

#include <algorithm>

#include "base/hash.h"
#include "ir/program.h"
#include "plait/base/error.h"

namespace plait::ir {
namespace {

template <class T>
const T& attribute(const Operation& operation, Attr attr) {
  for (const auto& [key, value] : operation.attributes) {
    if (key == attr && std::holds_alternative<T>(value)) return std::get<T>(value);
  }
  fail(operation.op, ": the attribute \"", attr, "\" is missing or of the wrong kind");
}

Operation windowed(Op op, const Window& window) {
  return {op,
          {{Attr::window, window.window},
           {Attr::strides, window.strides},
           {Attr::low, window.low},
           {Attr::high, window.high}}};
}

Operation convolving(Op op, const Convolution& convolution) {
  return {op,
          {{Attr::strides, convolution.strides},
           {Attr::low, convolution.low},
           {Attr::high, convolution.high},
           {Attr::dilations, convolution.dilations},
           {Attr::groups, convolution.groups}}};
}

Attribute flag(bool value) { return static_cast<std::int64_t>(value); }

}  // namespace

std::int64_t Operation::integer(Attr attr) const { return attribute<std::int64_t>(*this, attr); }
const Dims& Operation::dims(Attr attr) const { return attribute<Dims>(*this, attr); }
const std::string& Operation::name() const { return attribute<std::string>(*this, Attr::name); }
const std::string& Operation::message() const { return attribute<std::string>(*this, Attr::message); }
DType Operation::dtype() const { return attribute<DType>(*this, Attr::dtype); }
Op Operation::combine() const { return attribute<Op>(*this, Attr::combine); }

bool Operation::has(Attr attr) const {
  return std::ranges::any_of(attributes, [&](const auto& entry) { return entry.first == attr; });
}

Operation Operation::with(Attr attr, Attribute value) const {
  Operation copy = *this;
  const auto found = std::ranges::find_if(copy.attributes, [&](const auto& entry) { return entry.first == attr; });
  if (found == copy.attributes.end()) {
    copy.attributes.emplace_back(attr, std::move(value));
  } else {
    found->second = std::move(value);
  }
  return copy;
}

std::uint64_t Operation::hash() const {
  detail::Hasher hasher;
  hasher.add(op);
  for (const auto& entry : attributes) std::visit([&](const auto& value) { hasher.add(value); }, entry.second);
  for (const ProgramPtr& region : regions) hasher.add(region->hash());
  return hasher.value();
}

bool operator==(const Operation& a, const Operation& b) {
  return a.op == b.op && a.attributes == b.attributes && a.native == b.native &&
         std::ranges::equal(a.regions, b.regions, [](const ProgramPtr& x, const ProgramPtr& y) { return *x == *y; });
}

Operation convert(DType dtype) { return {Op::convert, {{Attr::dtype, dtype}}}; }
Operation bitcast(DType dtype) { return {Op::bitcast, {{Attr::dtype, dtype}}}; }

Operation constant(Scalar value, DType dtype, const Shape& shape) {
  const auto bits = static_cast<std::int64_t>(value.to_bits(dtype));
  return {Op::constant, {{Attr::bits, bits}, {Attr::dtype, dtype}, {Attr::shape, shape}}};
}

Scalar constant_value(const Operation& constant) {
  return Scalar::from_bits(constant.integer(Attr::bits), constant.dtype());
}

Operation iota(DType dtype, const Shape& shape, std::int64_t axis) {
  return {Op::iota, {{Attr::dtype, dtype}, {Attr::shape, shape}, {Attr::axis, axis}}};
}

Operation reshape(const Shape& shape) { return {Op::reshape, {{Attr::shape, shape}}}; }
Operation broadcast(const Shape& shape) { return {Op::broadcast, {{Attr::shape, shape}}}; }
Operation transpose(const Dims& axes) { return {Op::transpose, {{Attr::axes, axes}}}; }
Operation reverse(const Dims& axes) { return {Op::reverse, {{Attr::axes, axes}}}; }

Operation slice(const Dims& starts, const Shape& shape, const Dims& strides) {
  return {Op::slice, {{Attr::starts, starts}, {Attr::shape, shape}, {Attr::strides, strides}}};
}

Operation pad(const Dims& low, const Dims& high, const Dims& interior) {
  return {Op::pad, {{Attr::low, low}, {Attr::high, high}, {Attr::interior, interior}}};
}

Operation concatenate(std::int64_t axis) { return {Op::concatenate, {{Attr::axis, axis}}}; }

Operation dynamic_slice(std::int64_t axis, std::int64_t count) {
  return {Op::dynamic_slice, {{Attr::axis, axis}, {Attr::count, count}}};
}

Operation dynamic_update(std::int64_t axis) { return {Op::dynamic_update, {{Attr::axis, axis}}}; }
Operation gather(std::int64_t axis) { return {Op::gather, {{Attr::axis, axis}}}; }

Operation scatter(std::int64_t axis, Op combine) {
  return {Op::scatter, {{Attr::axis, axis}, {Attr::combine, combine}}};
}

Operation reduce(Op combine, const Dims& axes) { return {Op::reduce, {{Attr::combine, combine}, {Attr::axes, axes}}}; }

Operation cumulative(Op combine, std::int64_t axis, bool reverse) {
  return {Op::cumulative, {{Attr::combine, combine}, {Attr::axis, axis}, {Attr::reverse, flag(reverse)}}};
}

Operation argsort(std::int64_t count, bool reverse) {
  return {Op::argsort, {{Attr::count, count}, {Attr::reverse, flag(reverse)}}};
}

Window Window::of(const Operation& operation) {
  return {operation.dims(Attr::window), operation.dims(Attr::strides), operation.dims(Attr::low),
          operation.dims(Attr::high)};
}

Shape Window::result_shape(const Shape& operand) const {
  Shape shape = operand;
  for (int i = 0; i < shape.size(); ++i) {
    const std::int64_t room = low[i] + operand[i] + high[i] - window[i];
    shape[i] = room < 0 ? 0 : room / strides[i] + 1;
  }
  return shape;
}

Operation reduce_window(Op combine, const Window& window) {
  return windowed(Op::reduce_window, window).with(Attr::combine, combine);
}

Operation window_choice(Op combine, const Window& window) {
  return windowed(Op::window_choice, window).with(Attr::combine, combine);
}

Operation window_take(const Window& window) { return windowed(Op::window_take, window); }

Operation window_put(const Window& window, const Shape& shape) {
  return windowed(Op::window_put, window).with(Attr::shape, shape);
}

DotAxes DotAxes::of(const Operation& operation) {
  return {operation.dims(Attr::lhs_contract), operation.dims(Attr::rhs_contract), operation.dims(Attr::lhs_batch),
          operation.dims(Attr::rhs_batch)};
}

Operation dot(const DotAxes& axes) {
  return {Op::dot,
          {{Attr::lhs_contract, axes.lhs_contract},
           {Attr::rhs_contract, axes.rhs_contract},
           {Attr::lhs_batch, axes.lhs_batch},
           {Attr::rhs_batch, axes.rhs_batch}}};
}

Convolution Convolution::of(const Operation& operation) {
  return {operation.dims(Attr::strides), operation.dims(Attr::low), operation.dims(Attr::high),
          operation.dims(Attr::dilations), operation.integer(Attr::groups)};
}

Operation conv(const Convolution& convolution) { return convolving(Op::conv, convolution); }

Operation conv_input_grad(const Convolution& convolution, const Shape& shape) {
  return convolving(Op::conv_input_grad, convolution).with(Attr::shape, shape);
}

Operation conv_filter_grad(const Convolution& convolution, const Shape& shape) {
  return convolving(Op::conv_filter_grad, convolution).with(Attr::shape, shape);
}

Operation all_reduce(Op combine) { return {Op::all_reduce, {{Attr::combine, combine}}}; }
Operation all_gather(std::int64_t count) { return {Op::all_gather, {{Attr::count, count}}}; }

Operation call(std::string name, ProgramPtr body) {
  return {Op::call, {{Attr::name, std::move(name)}}, {std::move(body)}};
}

Operation map(ProgramPtr body) { return {Op::map, {}, {std::move(body)}}; }

Operation cond(ProgramPtr if_false, ProgramPtr if_true) {
  return {Op::cond, {}, {std::move(if_false), std::move(if_true)}};
}

Operation while_loop(std::int64_t constants, ProgramPtr test, ProgramPtr body) {
  return {Op::while_loop, {{Attr::constants, constants}}, {std::move(test), std::move(body)}};
}

Operation scan(std::int64_t count, std::int64_t constants, std::int64_t carries, bool reverse, ProgramPtr body) {
  return {
      Op::scan,
      {{Attr::count, count}, {Attr::constants, constants}, {Attr::carries, carries}, {Attr::reverse, flag(reverse)}},
      {std::move(body)}};
}

Scalar identity_of(Op combine, DType dtype) {
  switch (combine) {
    case Op::max: return Scalar::lowest(dtype);
    case Op::min: return Scalar::highest(dtype);
    case Op::mul: return 1;
    default: return 0;
  }
}

}  // namespace plait::ir
