// Random programs that are hard on updates in place. A few arrays go through chains of small writes, branches and
// loops, while their old and new versions are read in between. Every read goes into an integer digest, from which all
// positions and predicates come, so a read of the wrong version changes what follows.

#include <algorithm>

#include "base/lists.h"
#include "base/permutation.h"
#include "draft.h"
#include "ir/effects.h"

namespace plait::fuzz {
namespace {

using detail::join;
using ir::Op;

class Updater {
 public:
  /// `state` is the digest, then the arrays. `others` are only read.
  Updater(Draft& draft, const Nodes& state, const Nodes& others)
      : d_(draft),
        dice_(draft.dice),
        digest_(state[0]),
        arrays_(detail::rest(state, 1)),
        versions_(join(arrays_, others)) {}

  Nodes run() {
    using U = Updater;
    for (std::int64_t moves = dice_.between(d_.depth == 0 ? 2 : 0, d_.depth == 0 ? 8 : 4); moves > 0; --moves) {
      const auto usual = {&U::write, &U::write, &U::write, &U::read, &U::read, &U::nest, &U::nest};
      const auto rare = {&U::replace, &U::exchange, &U::check};
      (this->*dice_.one_of(dice_.percent(85) ? usual : rare))();
    }
    // These join the digest last, long after they were read.
    for (const Node& part : late_reads_) absorb(part);
    if (d_.depth == 0 && dice_.percent(40)) check();
    return state();
  }

 private:
  Nodes state() const { return join(Nodes{digest_}, arrays_); }
  Node& any_array() { return arrays_[dice_.below(std::ssize(arrays_))]; }
  Node any_version() { return dice_.percent(75) ? any_array() : versions_[dice_.below(std::ssize(versions_))]; }
  Node number(std::int64_t value) { return d_.constant(value, i32); }

  void set(Node& array, Node next) {
    next.range = array.range;
    versions_.push_back(array = next);
  }

  /// Integers from 0 to below `limit`.
  Node scrambled(const Shape& shape, std::int64_t limit) {
    Node x = d_.move(Op::add, {digest_, number(dice_.below(1000))});
    if (!shape.empty())
      x = d_.move(Op::add, {x, d_.move(ir::reshape(shape), {d_.move(ir::iota(i32, {shape.product()}, 0), {})})});
    const Node mixed = d_.move(Op::shift_right, {d_.move(Op::mul, {x, number(1'103'515'245)}), number(9)});
    return d_.move(Op::rem, {d_.move(Op::abs, {mixed}), number(limit)});
  }

  /// Some are one past the end.
  Node positions(const Shape& shape, std::int64_t size) {
    return d_.cast(scrambled(shape, size + 1), dice_.one_of({i32, i32, i64, u8, u32}));
  }
  Node values(const Type& type) { return d_.cast(scrambled(type.shape, 1000), type.dtype); }
  Node sometimes(int one_in) { return d_.move(Op::equal, {scrambled({}, one_in), number(0)}); }

  void absorb(const Node& part) {
    const Node weighted = d_.move(Op::mul, {d_.cast(part, i32), scrambled(part.shape(), 100)});
    const Node total = d_.move(ir::reduce(Op::add, Dims::range(0, part.rank())), {weighted});
    digest_ = d_.move(Op::add, {d_.move(Op::mul, {digest_, number(31)}), total});
  }

  /// The operands of a `gather` of a few places.
  Nodes places_in(const Node& x, std::int64_t axis) {
    const Shape selected = dice_.percent(50) ? Shape() : Shape{dice_.between(1, 5)};
    Nodes operands{x};
    for (std::int64_t i = axis; i < x.rank() && (i == axis || dice_.percent(70)); ++i)
      operands.push_back(positions(selected, x.shape()[i]));
    return operands;
  }

  void read() {
    Node x = any_version();
    if (dice_.percent(15)) x = d_.move(ir::transpose(dice_.permutation(x.rank())), {x});
    const std::int64_t axis = dice_.below(x.rank());
    const Node part = dice_.percent(10)   ? x
                      : dice_.percent(60) ? d_.move(ir::gather(axis), places_in(x, axis))
                                          : d_.move(ir::dynamic_slice(axis, 1), {x, positions({}, x.shape()[axis])});
    dice_.percent(50) ? absorb(part) : late_reads_.push_back(part);
  }

  void write() {
    Node& array = any_array();
    set(array, written(array));
  }

  /// Now and then it goes through a view, which is mostly put back where it came from.
  Node written(const Node& x) {
    const std::int64_t axis = dice_.below(x.rank()), size = x.shape()[axis];
    if (dice_.percent(15))
      return d_.move(ir::reshape(x.shape()), {written(d_.move(ir::reshape({x.type.size()}), {x}))});
    if (dice_.percent(10)) {
      const Dims order = dice_.permutation(x.rank());
      return d_.move(ir::transpose(detail::sorting_order(order)), {written(d_.move(ir::transpose(order), {x}))});
    }
    if (dice_.percent(15)) {
      const std::int64_t count = dice_.between(1, size), first = dice_.between(0, size - count);
      const bool is_fixed = dice_.percent(50);
      const Node start = is_fixed ? number(first) : positions({}, size);
      const ir::Operation fixed = ir::slice(Dims::filled(x.rank(), 0).with(axis, first), x.shape().with(axis, count),
                                            Dims::filled(x.rank(), 1));
      const Node part = written(is_fixed ? d_.move(fixed, {x}) : d_.move(ir::dynamic_slice(axis, count), {x, start}));
      return d_.move(ir::dynamic_update(axis), {x, part, dice_.percent(80) ? start : number(1)});
    }
    if (dice_.percent(35)) {
      const Node part = values({x.dtype(), x.shape().with(axis, std::min(x.shape()[axis], dice_.between(1, 2)))});
      return d_.move(ir::dynamic_update(axis), {x, part, positions({}, size)});
    }
    Nodes operands = places_in(x, axis);
    const Node old = d_.move(ir::gather(axis), operands);
    operands.insert(operands.begin() + 1,
                    dice_.percent(30) ? d_.move(Op::max, {old, values(old.type)}) : values(old.type));
    const Op combine = dice_.percent(60) ? Op::select : is_integer(x.dtype()) ? Op::add : Op::max;
    return d_.move(ir::scatter(axis, combine), operands);
  }

  void replace() {
    Node& x = any_array();
    const Node old = dice_.percent(50) ? x : d_.move(ir::reverse(dice_.axes(x.rank())), {x});
    set(x, dice_.percent(25) ? values(x.type) : d_.move(Op::min, {old, values(x.type)}));
  }

  /// An array becomes another one, or an old version of itself.
  void exchange() {
    Node &x = any_array(), &y = any_array();
    if (x.type == y.type && dice_.percent(50)) return std::swap(x, y);
    if (const Node other = any_version(); other.type == x.type) x = other;
  }

  void check() {
    d_.control(ir::check("the digest is unlucky"), {d_.move(Op::bit_not, {sometimes(d_.depth == 0 ? 3 : 8)})}, {});
  }

  /// A region whose parameters are `others`, then the state. A `counter` follows them, and counts down.
  ir::ProgramPtr region(const Nodes& others, bool counter = false, bool gives_row = false) const {
    Draft inner(dice_, d_.style, d_.depth + 1);
    const auto declare = [&](const Node& x) { return inner.parameter(x.type, x.range); };
    const Nodes constants = detail::each(others, declare);
    const Nodes before = detail::each(state(), declare);
    Nodes results = Updater(inner, before, constants).run();
    if (counter) results.push_back(inner.move(Op::sub, {declare(digest_), inner.constant(1, i32)}));
    if (gives_row) results.push_back(dice_.percent(50) ? before[1] : results[1]);
    return inner.finish(results);
  }

  void nest() {
    if (d_.depth == 3) return write();
    const Nodes others = dice_.percent(30) ? Nodes{any_version()} : Nodes();
    Nodes operands = join(others, state());
    const std::size_t count = state().size();
    const auto add = [&](const ir::Operation& operation) {
      return d_.control(operation, operands, std::vector<Range>(count + 1, {tame_bound}));
    };
    Nodes results;
    if (dice_.percent(10)) {
      results = add(ir::call("update", region(others)));
    } else if (dice_.percent(40)) {
      operands.insert(operands.begin(), sometimes(2));
      const ir::ProgramPtr if_false = region(others);
      results = add(ir::cond(if_false, region(others)));
    } else if (dice_.percent(50)) {
      const bool gives_row = dice_.percent(20);
      const ir::ProgramPtr body = region(others, false, gives_row);
      results = add(ir::scan(dice_.between(gives_row ? 1 : 0, 3), std::ssize(others), static_cast<std::int64_t>(count),
                             false, body));
      if (gives_row) late_reads_.push_back(results.back());
    } else {
      operands.push_back(scrambled({}, 4));
      const ir::ProgramPtr body = region(others, true);
      ir::Builder test;
      const ir::Value left = test.parameters(body->parameter_types()).back();
      results = add(ir::while_loop(std::ssize(others),
                                   test.finish({test.add(Op::less, {test.add(ir::constant(0, i32)), left})}), body));
    }
    digest_.value = results[0].value;
    for (std::size_t i = 1; i < count; ++i) set(arrays_[i - 1], results[i]);
  }

  Draft& d_;
  Dice& dice_;
  Node digest_;
  Nodes arrays_, versions_, late_reads_;
};

}  // namespace

Nodes random_updates(Draft& draft, const Nodes& state) { return Updater(draft, state, {}).run(); }

}  // namespace plait::fuzz
