#pragma once

#include <cstdint>
#include <string_view>

namespace plait::ir {

// Every primitive: its name, its family, and the dtypes that its first operand may have. `operation.h` says what the
// ones with attributes mean.
//
// Elementwise operands broadcast as in NumPy and have one dtype, apart from the condition of `select`.
// Integers wrap. Integer `div` and `rem` round toward zero; x / 0 is 0 and x % 0 is x. Float `rem` is C's fmod.
// `max` and `min` return NaN if either side is. `round` takes halves to even. `shift_right` keeps the sign of signed
// integers, and a shift by the width or more (or less than 0) moves every bit out. `convert` from float to integer
// truncates and saturates, and takes NaN to 0.
#define PLAIT_PRIMITIVES(X)             \
  X(neg, unary, numeric)                \
  X(abs, unary, numeric)                \
  X(sign, unary, numeric)               \
  X(floor, unary, floating)             \
  X(ceil, unary, floating)              \
  X(round, unary, floating)             \
  X(sqrt, unary, floating)              \
  X(exp, unary, floating)               \
  X(expm1, unary, floating)             \
  X(log, unary, floating)               \
  X(log1p, unary, floating)             \
  X(sin, unary, floating)               \
  X(cos, unary, floating)               \
  X(tanh, unary, floating)              \
  X(erf, unary, floating)               \
  X(bit_not, unary, bits)               \
  X(popcount, unary, integer)           \
  X(leading_zeros, unary, integer)      \
  X(convert, cast, any)                 \
  X(bitcast, cast, numeric)             \
  X(add, binary, numeric)               \
  X(sub, binary, numeric)               \
  X(mul, binary, numeric)               \
  X(div, binary, numeric)               \
  X(rem, binary, numeric)               \
  X(pow, binary, floating)              \
  X(atan2, binary, floating)            \
  X(max, binary, any)                   \
  X(min, binary, any)                   \
  X(bit_and, binary, bits)              \
  X(bit_or, binary, bits)               \
  X(bit_xor, binary, bits)              \
  X(shift_left, binary, integer)        \
  X(shift_right, binary, integer)       \
  X(equal, comparison, any)             \
  X(not_equal, comparison, any)         \
  X(less, comparison, any)              \
  X(less_equal, comparison, any)        \
  X(select, selection, any)             \
  X(stop_gradient, identity, any)       \
  X(barrier, identity, any)             \
  X(constant, source, any)              \
  X(iota, source, any)                  \
  X(reshape, view, any)                 \
  X(broadcast, view, any)               \
  X(transpose, view, any)               \
  X(slice, view, any)                   \
  X(reverse, view, any)                 \
  X(pad, structured, any)               \
  X(concatenate, structured, any)       \
  X(dynamic_slice, structured, any)     \
  X(dynamic_update, structured, any)    \
  X(gather, structured, any)            \
  X(scatter, structured, any)           \
  X(reduce, structured, any)            \
  X(cumulative, structured, any)        \
  X(argsort, structured, any)           \
  X(reduce_window, structured, any)     \
  X(window_choice, structured, any)     \
  X(window_take, structured, numeric)   \
  X(window_put, structured, numeric)    \
  X(dot, product, numeric)              \
  X(conv, product, numeric)             \
  X(conv_input_grad, product, numeric)  \
  X(conv_filter_grad, product, numeric) \
  X(all_reduce, collective, any)        \
  X(all_gather, collective, any)        \
  X(replica_id, collective, any)        \
  X(call, control, any)                 \
  X(map, control, any)                  \
  X(cond, control, any)                 \
  X(while_loop, control, any)           \
  X(scan, control, any)                 \
  X(check, effect, any)                 \
  X(print, effect, any)                 \
  X(callback, effect, any)

enum class Op : std::uint8_t {
#define PLAIT_ENUMERATOR(name, family, domain) name,
  PLAIT_PRIMITIVES(PLAIT_ENUMERATOR)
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
  product,
  collective,
  control,
  effect,  ///< Runs once, in the program's order, whether or not anything uses it: see `effects.h`.
};

/// `numeric` is all but `boolean`; `bits` is the integers and `boolean`.
enum class Domain : std::uint8_t { any, numeric, floating, integer, bits };

struct OpInfo {
  std::string_view name;
  Family family;
  Domain domain;
};

inline constexpr OpInfo op_table[] = {
#define PLAIT_ROW(name, family, domain) {#name, Family::family, Domain::domain},
    PLAIT_PRIMITIVES(PLAIT_ROW)
#undef PLAIT_ROW
};

constexpr const OpInfo& info(Op op) { return op_table[static_cast<int>(op)]; }
constexpr Family family(Op op) { return info(op).family; }
constexpr std::string_view to_string(Op op) { return info(op).name; }
constexpr bool is_elementwise(Op op) { return family(op) <= Family::selection; }
constexpr bool is_transcendental(Op op) { return (op >= Op::exp && op <= Op::erf) || op == Op::pow || op == Op::atan2; }

}  // namespace plait::ir
