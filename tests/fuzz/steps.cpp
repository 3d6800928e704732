// The kinds of step from which random programs are made. Each returns the value that it adds to the pool.

#include <algorithm>
#include <cmath>

#include "draft.h"
#include "ir/effects.h"

namespace plait::fuzz {
namespace {

using ir::Op;

Range sum_of(Range a, Range b) { return {a.bound + b.bound, a.error + b.error}; }
Range product_of(Range a, Range b) {
  return {a.bound * b.bound, a.error * b.bound + b.error * a.bound + a.error * b.error};
}

/// Adds an instruction whose elements are each a sum of at most `count` terms, kept in the accumulator's dtype.
Node summed(Draft& d, const ir::Operation& operation, const Nodes& operands, Range term, double count) {
  const DType dtype = operands[0].dtype();
  const double roundings = is_floating(dtype) ? 1 + count * epsilon(accumulator_of(dtype)) / epsilon(dtype) : 0;
  return d.compute(operation, operands, {term.bound * count, term.error * count}, roundings);
}

Node numeric(Draft& d, const Node& x) { return x.dtype() == boolean ? d.cast(x, d.dice.one_of({f32, i32})) : x; }

/// A value with at least one axis and one element.
Node pick_filled(Draft& d, bool exact = false) {
  const Node x = d.pick(exact);
  return x.rank() > 0 && x.type.size() > 0 ? x : d.obtain({x.dtype(), {d.dice.between(1, 40)}}, exact);
}

/// Something that broadcasts against `x`.
Node partner(Draft& d, const Node& x, bool exact = false) {
  if (d.dice.percent(20)) return d.constant(d.dice.between(0, x.dtype() == boolean ? 1 : 3), x.dtype());
  Shape shape = x.shape();
  if (d.dice.percent(50)) {
    for (const std::int64_t axis : d.dice.axes(x.rank())) shape[axis] = 1;
    shape = shape.slice(d.dice.between(0, x.rank()), x.rank());
  }
  return d.obtain({x.dtype(), shape}, exact);
}

/// Integers around the positions of an axis, some of them out of range.
Node positions(Draft& d, const Shape& shape, std::int64_t size) {
  if (d.dice.percent(25)) return d.obtain({d.dice.integer_dtype(), shape});
  const Node spread = d.move(Op::mul, {d.obtain({i32, shape}), d.constant(7919, i32)});
  return d.move(Op::rem, {d.dice.percent(70) ? d.move(Op::abs, {spread}) : spread, d.constant(size + 1, i32)});
}

Op combiner(Draft& d, const Node& x) {
  if (x.dtype() == boolean) return d.dice.one_of({Op::max, Op::min});
  const bool multiplies = x.exact() && x.range.bound <= 1;
  return d.dice.one_of({Op::add, Op::add, Op::max, Op::min, multiplies ? Op::mul : Op::add});
}

/// Adds an instruction that combines up to `count` elements of `x`.
Node combined(Draft& d, const ir::Operation& operation, const Node& x, std::int64_t count) {
  if (operation.combine() != Op::add) return d.compute(operation, {x}, either(x.range, {1}), 0);
  return summed(d, operation, {x}, x.range, static_cast<double>(count));
}

Node add(Draft& d, const Node& a, const Node& b) { return d.compute(Op::add, {a, b}, sum_of(a.range, b.range)); }

Node source(Draft& d) {
  const Type type{d.dice.dtype(), d.dice.shape(d.style.elements)};
  if (type.rank() == 0 || d.dice.percent(60)) return d.obtain(type);
  return d.cast(d.move(ir::iota(i32, type.shape, d.dice.below(type.rank())), {}), type.dtype);
}

Node unary(Draft& d) {
  const Node x = d.pick();
  if (x.dtype() == boolean) return d.move(Op::bit_not, {x});
  if (is_integer(x.dtype())) {
    return d.move(d.dice.one_of({Op::neg, Op::abs, Op::sign, Op::bit_not, Op::popcount, Op::leading_zeros}), {x});
  }
  if (!x.exact() || d.dice.percent(40)) {
    return d.move(d.dice.one_of({Op::neg, Op::abs, Op::stop_gradient, Op::barrier}), {x});
  }
  if (d.dice.percent(40)) return d.compute(Op::sign, {x}, {1});
  return d.move(d.dice.one_of({Op::floor, Op::ceil, Op::round}), {d.move(Op::mul, {x, d.constant(0.5, x.dtype())})});
}

/// A function that is applied where its slope is at most 1.2 and its value at most `bound`.
Node smooth(Draft& d) {
  const Node x = d.tame(d.pick());
  if (d.style.non_finite) return x;
  if (!is_floating(x.dtype())) return d.cast(x, f32);
  const auto apply = [&](Op op, const Nodes& operands, double bound) {
    return d.compute(op, operands, {bound, 1.2 * operands.back().range.error + 4 * epsilon(x.dtype()) * bound});
  };
  const auto from_one = [&] { return add(d, d.move(Op::abs, {x}), d.constant(1, x.dtype())); };
  switch (d.dice.below(6)) {
    case 0: return apply(d.dice.one_of({Op::exp, Op::expm1}), {d.move(Op::neg, {d.move(Op::abs, {x})})}, 1);
    case 1: return apply(d.dice.one_of({Op::sqrt, Op::log, Op::log1p}), {from_one()}, 3);
    case 2: return apply(d.dice.one_of({Op::div, Op::atan2}), {d.constant(1, x.dtype()), from_one()}, 1);
    case 3: return apply(Op::pow, {d.constant(0.5, x.dtype()), from_one()}, 1);
    default: return apply(d.dice.one_of({Op::tanh, Op::sin, Op::cos, Op::erf}), {x}, 1);
  }
}

Node binary(Draft& d) {
  Node a = d.pick();
  Node b = partner(d, a);
  if (d.dice.percent(50)) std::swap(a, b);
  if (d.dice.percent(20)) return d.move(d.dice.one_of({Op::max, Op::min}), {a, b});
  if (a.dtype() == boolean || (is_integer(a.dtype()) && d.dice.percent(20))) {
    return d.move(d.dice.one_of({Op::bit_and, Op::bit_or, Op::bit_xor}), {a, b});
  }
  if (is_integer(a.dtype()) && d.dice.percent(40)) {
    return d.move(d.dice.one_of({Op::div, Op::rem, Op::shift_left, Op::shift_right}), {a, b});
  }
  if (d.dice.percent(60)) return d.compute(d.dice.one_of({Op::add, Op::sub}), {a, b}, sum_of(a.range, b.range));
  if (epsilon(a.dtype()) * a.range.bound * b.range.bound > 1e-3) a = d.tame(a), b = d.tame(b);
  return d.compute(Op::mul, {a, b}, product_of(a.range, b.range));
}

Node choose(Draft& d) {
  const Node x = d.pick(true);
  const Node other = partner(d, x, true);
  const Node test = d.move(d.dice.one_of({Op::equal, Op::not_equal, Op::less, Op::less_equal}), {x, other});
  if (d.dice.percent(25)) return test;
  const Node chosen = d.obtain({d.dice.percent(70) ? x.dtype() : d.dice.dtype(), x.shape()});
  return d.move(Op::select, {test, chosen, partner(d, chosen)});
}

Node convert(Draft& d) {
  const Node x = d.pick(true);
  if (x.dtype() == i32 && d.dice.percent(30)) return d.move(ir::bitcast(u32), {x});
  return d.cast(x, d.dice.dtype());
}

Node reshape(Draft& d) {
  const Node x = d.pick();
  Shape shape;
  std::int64_t rest = x.type.size();
  for (int tries = 0; tries < 4; ++tries) {
    const std::int64_t factor = x.rank() > 0 && d.dice.percent(50) ? x.shape()[d.dice.below(x.rank())] : 1 + tries;
    if (factor == 0 || rest % factor != 0 || shape.size() == 3 || d.dice.percent(30)) continue;
    shape.push_back(factor);
    rest /= factor;
  }
  shape.push_back(rest);
  return d.move(ir::reshape(shape.at(d.dice.permutation(shape.size()))), {x});
}

Node broadcast(Draft& d) {
  const Node x = d.pick();
  const std::int64_t room = d.style.elements / std::max<std::int64_t>(1, x.type.size());
  const std::int64_t axis = d.dice.between(0, x.rank());
  const Shape shape = x.shape().slice(0, axis) + Shape{1} + x.shape().slice(axis, x.rank());
  const std::int64_t count = d.dice.between(1, std::clamp<std::int64_t>(room, 1, 40));
  return d.move(ir::broadcast(shape.with(axis, count)), {d.move(ir::reshape(shape), {x})});
}

Node rearrange(Draft& d) {
  const Node x = d.pick();
  return d.move(d.dice.percent(70) ? ir::transpose(d.dice.permutation(x.rank())) : ir::reverse(d.dice.axes(x.rank())),
                {x});
}

Node slice(Draft& d) {
  const Node x = pick_filled(d);
  Dims starts = Dims::filled(x.rank(), 0), shape = x.shape(), strides = Dims::filled(x.rank(), 1);
  for (const std::int64_t axis : d.dice.axes(x.rank())) {
    starts[axis] = d.dice.below(shape[axis] / 2 + 1) % shape[axis];
    strides[axis] = d.dice.one_of({1, 1, 2, 3});
    const std::int64_t most = (shape[axis] - starts[axis] - 1) / strides[axis] + 1;
    shape[axis] = d.dice.percent(50) ? most : d.dice.between(1, most);
  }
  return d.move(ir::slice(starts, shape, strides), {x});
}

Node pad(Draft& d) {
  const Node x = d.pick();
  Dims low = Dims::filled(x.rank(), 0), high = low, interior = low;
  for (const std::int64_t axis : d.dice.axes(x.rank())) {
    low[axis] = d.dice.below(3);
    high[axis] = d.dice.below(3);
    interior[axis] = d.dice.percent(20) ? d.dice.between(1, 2) : 0;
  }
  return d.move(ir::pad(low, high, interior), {x, d.obtain({x.dtype(), {}})});
}

Node concatenate(Draft& d) {
  const Node x = pick_filled(d);
  const std::int64_t axis = d.dice.below(x.rank()), size = x.shape()[axis];
  Nodes parts{x};
  for (std::int64_t more = d.dice.between(1, 3); more > 0; --more) {
    const Node part = d.obtain({x.dtype(), x.shape().with(axis, d.dice.percent(40) ? size : d.dice.below(size + 1))});
    parts.insert(parts.begin() + d.dice.between(0, std::ssize(parts)), part);
  }
  return d.move(ir::concatenate(axis), parts);
}

Node dynamic_update(Draft& d, const Node& x) {
  const std::int64_t axis = d.dice.below(x.rank()), size = x.shape()[axis];
  const Node update = d.obtain({x.dtype(), x.shape().with(axis, d.dice.between(1, size))}, x.exact());
  return d.move(ir::dynamic_update(axis), {x, update, positions(d, {}, size)});
}

Node dynamic(Draft& d) {
  const Node x = pick_filled(d);
  if (d.dice.percent(50)) return dynamic_update(d, x);
  const std::int64_t axis = d.dice.below(x.rank()), size = x.shape()[axis];
  const std::int64_t count = d.dice.between(1, size);
  return d.move(ir::dynamic_slice(axis, count), {x, positions(d, {}, size)});
}

Node gather_or_scatter(Draft& d) {
  const Node x = pick_filled(d);
  const std::int64_t axis = d.dice.below(x.rank()), end = axis + 1 + d.dice.below(x.rank() - axis);
  const Shape places = d.dice.shape(2 * x.shape().slice(axis, end).product());
  Nodes operands{x};
  for (std::int64_t i = axis; i < end; ++i) {
    const Shape shape = i == axis ? places : places.slice(d.dice.between(0, places.size()), places.size());
    operands.push_back(positions(d, shape, x.shape()[i]));
  }
  if (d.dice.percent(55)) return d.move(ir::gather(axis), operands);

  const Node updates = d.obtain({x.dtype(), x.shape().slice(0, axis) + places + x.shape().slice(end, x.rank())});
  operands.insert(operands.begin() + 1, updates);
  if (x.dtype() == boolean || d.dice.percent(50)) {
    return d.move(ir::scatter(axis, d.dice.one_of({Op::select, Op::max, Op::min})), operands);
  }
  const auto count = static_cast<double>(places.product());
  return d.compute(ir::scatter(axis, Op::add), operands, sum_of(x.range, product_of(updates.range, {count})), count);
}

/// A reduction, which half of the time meets its operand again, as in a softmax or a normalization.
Node reduce(Draft& d) {
  const Node x = d.pick();
  const Dims axes = x.rank() > 0 && d.dice.percent(40) ? Dims{x.rank() - 1} : d.dice.axes(x.rank());
  const std::int64_t count = x.shape().at(axes).product();
  if (count == 0 && x.dtype() == boolean) return x;
  const Node reduced = combined(d, ir::reduce(count == 0 ? Op::add : combiner(d, x), axes), x, count);
  if (x.dtype() == boolean || d.dice.percent(50)) return reduced;
  Shape kept = x.shape();
  for (const std::int64_t axis : axes) kept[axis] = 1;
  return add(d, x, d.move(ir::reshape(kept), {reduced}));
}

Node running(Draft& d) {
  const Node x = pick_filled(d);
  const bool reverse = d.dice.percent(50);
  if (x.exact() && d.dice.percent(40)) return d.move(ir::argsort(d.dice.between(1, x.shape().back()), reverse), {x});
  const std::int64_t axis = d.dice.below(x.rank());
  return combined(d, ir::cumulative(combiner(d, x), axis, reverse), x, x.shape()[axis]);
}

Node window(Draft& d) {
  const Node x = numeric(d, pick_filled(d));
  const Dims ones = Dims::filled(x.rank(), 1), zeros = Dims::filled(x.rank(), 0);
  ir::Window window{ones, ones, zeros, zeros};
  for (const std::int64_t axis : d.dice.axes(x.rank())) {
    const std::int64_t size = window.window[axis] = d.dice.between(1, std::min<std::int64_t>(3, x.shape()[axis]));
    window.strides[axis] = d.dice.percent(50) ? size : d.dice.between(1, 3);
    if (d.dice.percent(50)) continue;
    window.low[axis] = d.dice.below(size);
    window.high[axis] = d.dice.below(size);
  }
  const std::int64_t count = window.window.product();
  if (!x.exact() || d.dice.percent(40)) {
    return combined(d, ir::reduce_window(d.dice.one_of({Op::add, Op::max, Op::min}), window), x, count);
  }
  const Node choice = d.move(ir::window_choice(d.dice.one_of({Op::max, Op::min}), window), {x});
  if (d.dice.percent(50)) return d.move(ir::window_take(window), {d.obtain(x.type), choice});
  const Node values = d.obtain({x.dtype(), choice.shape()});
  const auto terms = static_cast<double>(count);
  return d.compute(ir::window_put(window, x.shape()), {values, choice}, product_of(values.range, {terms}), terms);
}

/// A product, with some of the bias, residual and activation that a back end may fuse into it.
Node product(Draft& d, const ir::Operation& operation, const Node& a, const Node& b, std::int64_t terms) {
  const Nodes operands{d.tame(a), d.tame(b)};
  Node y = summed(d, operation, operands, product_of(operands[0].range, operands[1].range), static_cast<double>(terms));
  if (d.dice.percent(25)) d.keep(y);
  if (y.rank() > 0 && d.dice.percent(50)) y = add(d, y, d.obtain({y.dtype(), {y.shape().back()}}));
  if (d.dice.percent(25)) y = add(d, d.obtain(y.type), y);
  return d.dice.percent(40) ? d.move(Op::max, {y, d.constant(0, y.dtype())}) : y;
}

Node dot(Draft& d) {
  const Node a = numeric(d, d.pick());
  const Dims order = d.dice.percent(50) ? Dims::range(0, a.rank()) : d.dice.permutation(a.rank());
  const int contracted = std::min(a.rank(), d.dice.one_of({0, 1, 1, 1, 1, 2}));
  const int batched = std::min(a.rank() - contracted, d.dice.one_of({0, 0, 1, 2}));
  ir::DotAxes axes{.lhs_contract = order.slice(a.rank() - contracted, a.rank()), .lhs_batch = order.slice(0, batched)};

  const Shape shared = a.shape().at(axes.lhs_batch + axes.lhs_contract);
  const auto most = std::max<std::int64_t>({1, shared.product(), a.shape().without(axes.lhs_contract).product()});
  const Shape wanted = shared + d.dice.shape(std::min<std::int64_t>(d.style.elements / most, 150));
  const Dims places = d.dice.percent(50) ? Dims::range(0, wanted.size()) : d.dice.permutation(wanted.size());
  Shape shape = wanted;
  for (int i = 0; i < wanted.size(); ++i) shape[places[i]] = wanted[i];
  axes.rhs_batch = places.slice(0, batched);
  axes.rhs_contract = places.slice(batched, shared.size());
  if (a.rank() + wanted.size() > 8) return a;
  return product(d, ir::dot(axes), a, d.obtain({a.dtype(), shape}), a.shape().at(axes.lhs_contract).product());
}

Node conv(Draft& d) {
  // Whether padding times infinity is NaN is left open.
  if (d.style.non_finite) return dot(d);
  const int spatial = d.dice.one_of({1, 2, 2, 2, 3});
  ir::Convolution options{.groups = d.dice.one_of({1, 1, 1, 2, 3})};
  const std::int64_t batch = d.dice.between(1, 4), inputs = d.dice.one_of({1, 1, 2, 3, 8, 17});
  const std::int64_t outputs = options.groups * d.dice.one_of({1, 2, 5, 16, 28});
  const double room = 1.0 * d.style.elements / (batch * std::max(inputs * options.groups, outputs));
  const auto side = static_cast<std::int64_t>(std::pow(room, 1.0 / spatial));
  Shape input{batch}, filter, output{batch};
  for (int axis = 0; axis < spatial; ++axis) {
    filter.push_back(d.dice.one_of({1, 2, 3, 3}));
    options.strides.push_back(d.dice.one_of({1, 1, 1, 2}));
    options.dilations.push_back(d.dice.one_of({1, 1, 1, 2}));
    options.low.push_back(d.dice.below(3));
    options.high.push_back(d.dice.below(3));
    const std::int64_t reach = (filter.back() - 1) * options.dilations.back() + 1;
    input.push_back(std::max(reach, d.dice.between(side / 2, side + 2)));
    output.push_back((input.back() + options.low.back() + options.high.back() - reach) / options.strides.back() + 1);
  }
  const std::int64_t taps = filter.product(), places = output.product();
  input.push_back(inputs * options.groups);
  filter = filter + Shape{inputs, outputs};
  output.push_back(outputs);

  const DType dtype = d.dice.percent(80) ? f32 : d.dice.one_of({bf16, f16, f64, i32});
  const auto multiply = [&](const ir::Operation& operation, const Shape& a, const Shape& b, std::int64_t terms) {
    const Node first = d.obtain({dtype, a});
    return product(d, operation, first, d.obtain({dtype, b}), terms);
  };
  switch (d.dice.below(4)) {
    case 0: return multiply(ir::conv_input_grad(options, input), output, filter, taps * outputs);
    case 1: return multiply(ir::conv_filter_grad(options, filter), input, output, places);
    default: return multiply(ir::conv(options), input, filter, taps * inputs);
  }
}

/// The body of a control op, after a few steps on its parameters.
struct Region {
  Region(const Draft& outer, const Nodes& arguments) : draft(outer.dice, outer.style, outer.depth + 1) {
    for (const Node& argument : arguments) parameters.push_back(draft.parameter(argument.type, argument.range));
    for (std::int64_t steps = draft.dice.below(5); steps > 0; --steps) take_step(draft);
  }

  Draft draft;
  Nodes parameters;
};

/// A value as the body of a loop sees it in any round.
Node carried(Draft& d) {
  Node x = d.tame(d.pick(true));
  if (is_floating(x.dtype())) x.range.bound = tame_bound;
  return x;
}

Node call(Draft& d) {
  const Nodes arguments{d.pick(), d.pick()};
  Region body(d, arguments);
  const Nodes inner{body.draft.pick(), body.draft.pick()};
  const Nodes outer =
      d.control(ir::call("fuzz \"call\"\n{", body.draft.finish(inner)), arguments, {inner[0].range, inner[1].range});
  d.keep(outer[0]);
  return outer[1];
}

Node cond(Draft& d) {
  const Nodes operands{d.obtain({boolean, {}}), d.pick(), d.pick()};
  Region first(d, {operands[1], operands[2]}), second(d, {operands[1], operands[2]});
  const Node a = first.draft.pick(), b = second.draft.obtain(a.type);
  return d.control(ir::cond(first.draft.finish({a}), second.draft.finish({b})), operands,
                   {either(a.range, b.range)})[0];
}

Node while_loop(Draft& d) {
  const Nodes operands{positions(d, {}, 3), d.pick(), d.constant(0, i32), carried(d), carried(d)};
  Draft test(d.dice, d.style);
  Nodes seen;
  for (const Node& operand : operands) seen.push_back(test.parameter(operand.type, operand.range));
  const Node limit = test.move(Op::min, {test.cast(seen[0], i32), test.constant(3, i32)});

  Region body(d, operands);
  const Nodes next{add(body.draft, body.parameters[2], body.draft.constant(1, i32)),
                   successor(body.draft, body.parameters[3]), successor(body.draft, body.parameters[4])};
  const auto loop = ir::while_loop(2, test.finish({test.move(Op::less, {seen[2], limit})}), body.draft.finish(next));
  const Nodes last = d.control(loop, operands, {{}, operands[3].range, operands[4].range});
  d.keep(last[1]);
  return last[2];
}

Node scan(Draft& d) {
  const std::int64_t count = d.dice.one_of({0, 1, 2, 3, 3, 5, 5});
  Nodes operands{d.pick(), carried(d), carried(d)};
  operands.push_back(d.obtain({operands[1].dtype(), Shape{count} + operands[1].shape()}));
  Nodes rows = operands;
  rows[3].type = operands[1].type;

  Region body(d, rows);
  const Nodes next{successor(body.draft, body.parameters[1]), successor(body.draft, body.parameters[2]),
                   body.draft.pick()};
  const Nodes results = d.control(ir::scan(count, 1, 2, d.dice.percent(30), body.draft.finish(next)), operands,
                                  {operands[1].range, operands[2].range, next[2].range});
  d.keep(results[1]);
  d.keep(results[2]);
  return results[0];
}

/// A check that holds, though no pass can tell. It keeps work that no result needs, in regions too.
Node checked(Draft& d) {
  const Node x = d.pick();
  d.control(ir::check("{} is both equal and unequal to itself"),
            {d.move(Op::bit_or, {d.move(Op::equal, {x, x}), d.move(Op::not_equal, {x, x})}), x}, {});
  return binary(d);
}

Node control(Draft& d) { return d.depth < 2 ? d.dice.one_of({call, cond, while_loop, scan, scan})(d) : binary(d); }

}  // namespace

void take_step(Draft& draft) {
  const auto elementwise = {unary, smooth, binary, binary, binary, choose, convert};
  const auto structured = {source,      reshape, broadcast,         rearrange, rearrange, slice,   pad,
                           concatenate, dynamic, gather_or_scatter, reduce,    reduce,    running, window,
                           dot,         conv,    control,           checked};
  draft.keep(draft.dice.one_of(draft.dice.percent(40) ? elementwise : structured)(draft));
}

Node successor(Draft& draft, const Node& state) {
  Node next = draft.obtain(state.type, true);
  // The hard cases for an update in place read the old value somewhere other than where they write.
  if (state.rank() > 0 && state.type.size() > 0 && draft.dice.percent(15)) {
    next = dynamic_update(draft, state);
  } else if (state.dtype() != boolean && draft.dice.percent(70)) {
    const Node old = draft.dice.percent(70) ? state : draft.move(ir::reverse(draft.dice.axes(state.rank())), {state});
    next = add(draft, old, draft.tame(next));
  }
  return draft.tame(next);
}

}  // namespace plait::fuzz
