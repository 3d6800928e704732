#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>

#include "plait/transforms/flat_function.h"

// Branches and loops that depend on tensors and still compile. Their functions may capture tensors, read and assign
// variables, and draw random numbers.
namespace plait {

/// The order in which `scan` visits the rows. Either way, row i of its outputs belongs to row i of its inputs.
enum class ScanOrder : bool { forward, reverse };

namespace detail {

/// The value of a predicate, or nothing if it is known only when a program runs.
std::optional<bool> known_predicate(const Tensor& predicate);

Tensors flat_cond(const Tensor& predicate, FlatFunction if_true, FlatFunction if_false);
Tensors flat_while_loop(FlatFunction test, FlatFunction body, const Tensors& carries);
/// Without `steps`, the sequences give the length.
Tensors flat_scan(FlatFunction body, const Tensors& carries, const Tensors& sequences,
                  std::optional<std::int64_t> steps, ScanOrder order);

void check_alike(std::string_view rule, const Arguments& a, const Arguments& b);

/// Throws, quoting `rule`, unless two trees differ only in the values of their tensors.
template <class Tree>
void check_alike(std::string_view rule, const Tree& a, const Tree& b) {
  Arguments flat_a;
  Arguments flat_b;
  flat_a.add(a);
  flat_b.add(b);
  check_alike(rule, flat_a, flat_b);
}

/// The carry within what the body of a `scan` returns.
template <class Carry, class Result>
const Carry& carry_of(const Result& result) {
  if constexpr (std::same_as<Result, Carry>) {
    return result;
  } else {
    static_assert(
        requires { requires std::same_as<std::tuple_element_t<0, Result>, Carry>; },
        "the body of scan must return the next carry, or a pair of it and an output");
    return std::get<0>(result);
  }
}

template <class Body, class Carry, class... Rows>
auto scan(const Body& body, std::optional<std::int64_t> steps, ScanOrder order, const Carry& initial,
          const Rows&... rows) {
  ResultTree<ResultOf<Body, Carry&, Rows&...>> result;
  const auto flat = [&](const Tensors& inputs) {
    const auto step = [&](auto&... each) { return result.call(body, each...); };
    Tensors outputs = call_with_tensors(step, inputs, initial, rows...);
    check_alike("scan: the first carry and the next one", initial, carry_of<Carry>(result.get()));
    return outputs;
  };
  return result.with(flat_scan(flat, tensors_of(initial), tensors_of(std::tie(rows...)), steps, order));
}

}  // namespace detail

/// `if_true(operands...)` or `if_false(operands...)`, as the boolean scalar `predicate` says. The two return trees
/// that differ only in their tensors' values. Only the chosen branch's assignments take effect.
template <class IfTrue, class IfFalse, class... Operands>
auto cond(const Tensor& predicate, const IfTrue& if_true, const IfFalse& if_false, const Operands&... operands) {
  using Result = detail::ResultOf<IfTrue, const Operands&...>;
  constexpr bool alike = std::same_as<Result, detail::ResultOf<IfFalse, const Operands&...>>;
  static_assert(alike, "the branches of cond must return the same type");
  if constexpr (alike) {
    detail::ResultTree<Result> first;
    if (const std::optional<bool> known = detail::known_predicate(predicate)) {
      return first.with(*known ? first.call(if_true, operands...) : first.call(if_false, operands...));
    }
    const auto flat_true = [&](const detail::Tensors&) { return first.call(if_true, operands...); };
    const auto flat_false = [&](const detail::Tensors&) {
      detail::ResultTree<Result> second;
      detail::Tensors outputs = second.call(if_false, operands...);
      detail::check_alike("cond: the results of the two branches", first.get(), second.get());
      return outputs;
    };
    return first.with(detail::flat_cond(predicate, flat_true, flat_false));
  }
}

/// Starting from the tree `initial`, replaces the carry with `body(carry)` while the boolean scalar `test(carry)`
/// holds, and returns the last one. Reverse mode needs a bound on the steps, so use `scan` under `grad`.
template <class Test, class Body, class Given>
auto while_loop(const Test& test, const Body& body, const Given& initial) {
  using Carry = detail::AsTree<Given>;
  static_assert(std::same_as<detail::ResultOf<Test, Carry>, Tensor>, "the test of while_loop must return a Tensor");
  static_assert(std::same_as<detail::ResultOf<Body, Carry>, Carry>, "the body of while_loop must return a carry");
  const Carry& first = detail::as_tree(initial);
  const auto flat_test = [&](const detail::Tensors& in) { return detail::Tensors{test(with_tensors(first, in))}; };
  const auto flat_body = [&](const detail::Tensors& in) {
    const Carry next = body(with_tensors(first, in));
    detail::check_alike("while_loop: the first carry and the next one", first, next);
    return tensors_of(next);
  };
  return with_tensors(first, detail::flat_while_loop(flat_test, flat_body, tensors_of(first)));
}

/// Calls `body(carry, row)` for each row along the first axis of the tensors in the tree `rows`. If `rows` is an
/// integer, calls `body(carry)` that many times.
///
/// A body that returns the next carry makes `scan` return the last. One that returns a pair of the next carry and an
/// output makes it return the pair of the last carry and the outputs, stacked along a new first axis.
template <class Body, class Given, class Rows>
auto scan(const Body& body, const Given& initial, const Rows& rows, ScanOrder order = ScanOrder::forward) {
  if constexpr (std::integral<Rows>) {
    return detail::scan(body, rows, order, detail::as_tree(initial));
  } else {
    return detail::scan(body, std::nullopt, order, detail::as_tree(initial), rows);
  }
}

}  // namespace plait
