#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace plait::ir {

// Every op, as a row of `OpTraits`. `operation.h` says what the ones with attributes mean. A switch that gives each op
// a rule has no `default`, and names whole families with `PLAIT_FAMILY`, so a new op does not compile until it has them
// all.
//
// Elementwise operands broadcast as in NumPy and have one dtype, apart from the condition of `select`.
// Integers wrap. Integer `div` and `rem` round toward zero; x / 0 is 0 and x % 0 is x. Float `rem` is C's fmod.
// `max` and `min` return NaN if either side is. `round` takes halves to even. `shift_right` keeps the sign of signed
// integers, and a shift by the width or more (or less than 0) moves every bit out. `convert` from float to integer
// truncates and saturates, and takes NaN to 0.
#define PLAIT_OPS(X)                                             \
  X(neg, unary, numeric, cheap, elementwise)                     \
  X(abs, unary, numeric, cheap, elementwise)                     \
  X(sign, unary, numeric, cheap, zero)                           \
  X(floor, unary, floating, cheap, zero)                         \
  X(ceil, unary, floating, cheap, zero)                          \
  X(round, unary, floating, cheap, zero)                         \
  X(sqrt, unary, floating, moderate, elementwise)                \
  X(exp, unary, floating, expensive, elementwise)                \
  X(expm1, unary, floating, expensive, elementwise)              \
  X(log, unary, floating, expensive, elementwise)                \
  X(log1p, unary, floating, expensive, elementwise)              \
  X(sin, unary, floating, expensive, elementwise)                \
  X(cos, unary, floating, expensive, elementwise)                \
  X(tanh, unary, floating, expensive, elementwise)               \
  X(erf, unary, floating, expensive, elementwise)                \
  X(bit_not, unary, bits, cheap, zero)                           \
  X(popcount, unary, integer, cheap, zero)                       \
  X(leading_zeros, unary, integer, cheap, zero)                  \
  X(convert, cast, any, cheap, linear)                           \
  X(bitcast, cast, numeric, cheap, zero)                         \
  X(add, binary, numeric, cheap, elementwise)                    \
  X(sub, binary, numeric, cheap, elementwise)                    \
  X(mul, binary, numeric, cheap, elementwise)                    \
  X(div, binary, numeric, moderate, elementwise)                 \
  X(rem, binary, numeric, expensive, elementwise)                \
  X(pow, binary, floating, expensive, elementwise)               \
  X(atan2, binary, floating, expensive, elementwise)             \
  X(max, binary, any, cheap, elementwise)                        \
  X(min, binary, any, cheap, elementwise)                        \
  X(bit_and, binary, bits, cheap, zero)                          \
  X(bit_or, binary, bits, cheap, zero)                           \
  X(bit_xor, binary, bits, cheap, zero)                          \
  X(shift_left, binary, integer, cheap, zero)                    \
  X(shift_right, binary, integer, cheap, zero)                   \
  X(equal, comparison, any, cheap, zero)                         \
  X(not_equal, comparison, any, cheap, zero)                     \
  X(less, comparison, any, cheap, zero)                          \
  X(less_equal, comparison, any, cheap, zero)                    \
  X(select, selection, any, cheap, elementwise)                  \
  X(stop_gradient, identity, any, free, zero)                    \
  X(barrier, identity, any, free, linear)                        \
  X(constant, source, any, free, zero)                           \
  X(iota, source, any, cheap, zero)                              \
  X(reshape, view, any, free, linear)                            \
  X(broadcast, view, any, free, linear)                          \
  X(transpose, view, any, free, linear)                          \
  X(slice, view, any, free, linear)                              \
  X(reverse, view, any, free, linear)                            \
  X(pad, structured, any, cheap, linear)                         \
  X(concatenate, structured, any, moderate, linear)              \
  X(dynamic_slice, structured, any, cheap, linear)               \
  X(dynamic_update, structured, any, cheap, linear)              \
  X(gather, structured, any, moderate, linear)                   \
  X(scatter, structured, any, cheap, by_combiner)                \
  X(reduce, structured, any, cheap, by_combiner)                 \
  X(cumulative, structured, any, expensive, by_combiner)         \
  X(argsort, structured, any, expensive, zero)                   \
  X(reduce_window, window, any, cheap, by_combiner)              \
  X(window_choice, window, any, cheap, zero)                     \
  X(window_take, window, numeric, cheap, linear)                 \
  X(window_put, window, numeric, cheap, linear)                  \
  X(dot, contraction, numeric, expensive, bilinear)              \
  X(conv, contraction, numeric, expensive, bilinear)             \
  X(conv_input_grad, contraction, numeric, expensive, bilinear)  \
  X(conv_filter_grad, contraction, numeric, expensive, bilinear) \
  X(all_reduce, collective, any, expensive, by_combiner)         \
  X(all_gather, collective, any, expensive, linear)              \
  X(replica_id, collective, any, expensive, zero)                \
  X(call, control, any, expensive, by_regions)                   \
  X(map, control, any, expensive, by_regions)                    \
  X(cond, control, any, expensive, by_regions)                   \
  X(while_loop, control, any, expensive, by_regions)             \
  X(scan, control, any, expensive, by_regions)                   \
  X(check, effect, any, expensive, by_regions)                   \
  X(print, effect, any, expensive, by_regions)                   \
  X(callback, effect, any, expensive, by_regions)                \
  X(packed_conv, fused, floating, expensive, zero)               \
  X(winograd_conv, fused, floating, expensive, zero)             \
  X(winograd_filter, fused, floating, expensive, zero)           \
  X(attention, fused, floating, expensive, zero)                 \
  X(attention_grad, fused, floating, expensive, zero)

enum class Op : std::uint8_t {
#define PLAIT_ENUMERATOR(name, ...) name,
  PLAIT_OPS(PLAIT_ENUMERATOR)
#undef PLAIT_ENUMERATOR
};

enum class Family : std::uint8_t {
  unary,
  cast,
  binary,
  comparison,
  selection,
  identity,  ///< Returns its operand. Gradients stop at `stop_gradient`; no work is shared across a `barrier`.
  source,
  view,
  structured,
  window,
  contraction,
  collective,
  control,
  effect,  ///< Runs once, in the program's order, whether or not anything uses it: see `effects.h`.
  fused,   ///< A kernel that a back end has chosen. Its region computes the same. No trace or text holds one.
};

/// `numeric` is all but `boolean`; `bits` is the integers and `boolean`.
enum class DTypeSet : std::uint8_t { any, numeric, floating, integer, bits };

/// The work for one element of the result, in about the ratio of the numbers.
enum class Cost : std::uint8_t { free = 0, cheap = 1, moderate = 8, expensive = 20 };

enum class Derivative : std::uint8_t {
  zero,         ///< Wherever it exists.
  elementwise,  ///< A slope for each operand.
  linear,       ///< The op itself, on the floating operands. The others say where the data goes.
  bilinear,
  by_combiner,  ///< Linear if it combines by `add` or `select`.
  by_regions,
};

struct OpTraits {
  std::string_view name;
  Family family;
  /// What the first operand may have.
  DTypeSet dtypes;
  Cost cost;
  Derivative derivative;
};

inline constexpr OpTraits op_table[] = {
#define PLAIT_ROW(name, family, dtypes, cost, derivative) \
  {#name, Family::family, DTypeSet::dtypes, Cost::cost, Derivative::derivative},
    PLAIT_OPS(PLAIT_ROW)
#undef PLAIT_ROW
};

constexpr const OpTraits& traits(Op op) { return op_table[static_cast<int>(op)]; }
constexpr Family family(Op op) { return traits(op).family; }
constexpr std::string_view to_string(Op op) { return traits(op).name; }

template <Family... Families>
constexpr bool is_in(Op op) {
  return ((family(op) == Families) || ...);
}

constexpr bool is_elementwise(Op op) {
  return is_in<Family::unary, Family::cast, Family::binary, Family::comparison, Family::selection>(op);
}
/// Whether each element of the result needs at most one of each operand, whose position is known in advance.
constexpr bool is_injective(Op op) {
  return is_elementwise(op) || is_in<Family::identity, Family::source, Family::view>(op);
}
/// Whether it may have any number of results, and does its work in a region or on the host.
constexpr bool is_opaque(Op op) { return is_in<Family::control, Family::effect, Family::fused>(op); }
/// Whether it takes a few operations for each element that it reads or writes, and needs no other replica.
constexpr bool is_memory_bound(Op op) { return is_injective(op) || is_in<Family::structured, Family::window>(op); }
constexpr bool is_expensive(Op op) { return traits(op).cost == Cost::expensive; }

/// The first and the last op of a family. Its rows are together.
constexpr std::pair<Op, Op> ends_of(Family wanted) {
  int first = 0;
  while (op_table[first].family != wanted) ++first;
  int last = first;
  while (last + 1 < std::ssize(op_table) && op_table[last + 1].family == wanted) ++last;
  return {static_cast<Op>(first), static_cast<Op>(last)};
}

}  // namespace plait::ir

// `case PLAIT_FAMILY(view):` stands for all ops of that family, and the other two for those of several.
// clang-format off
#define PLAIT_FAMILY(name) ends_of(::plait::ir::Family::name).first ... ends_of(::plait::ir::Family::name).second
#define PLAIT_ELEMENTWISE                                                                                \
  PLAIT_FAMILY(unary): case PLAIT_FAMILY(cast): case PLAIT_FAMILY(binary): case PLAIT_FAMILY(comparison): \
  case PLAIT_FAMILY(selection)
#define PLAIT_OPAQUE PLAIT_FAMILY(control): case PLAIT_FAMILY(effect): case PLAIT_FAMILY(fused)
// clang-format on
