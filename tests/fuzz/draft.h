#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "ir/program.h"

namespace plait::fuzz {

/// Seeded choices. The standard distributions are left out, since they differ between libraries.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  std::int64_t below(std::int64_t count) { return static_cast<std::int64_t>(bits() % count); }
  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) { return low + below(high - low + 1); }
  bool percent(int chance) { return below(100) < chance; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  DType dtype();
  DType integer_dtype();
  /// At most `elements` elements, in sizes around the vector widths, and now and then none.
  Shape shape(std::int64_t elements);
  /// Some of the axes, in order.
  Dims axes(int rank);
  Dims permutation(int rank);

 private:
  std::mt19937_64 engine_;
};

/// What is known about a floating value. Floats start as small integers, whose sums and products are exact in any
/// order, so most results must match exactly. Only exact values reach a comparison or a conversion to an integer.
struct Range {
  /// No finite element is larger in magnitude.
  double bound = 0;
  /// How far apart two correct evaluations can be.
  double error = 0;
};

/// The bound on what comes round again: variables and the carries of loops.
inline constexpr double tame_bound = 8;

struct Node {
  ir::Value value = 0;
  Type type;
  Range range;

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }
  int rank() const { return type.rank(); }
  bool exact() const { return range.error == 0; }
};
using Nodes = std::vector<Node>;

/// What holds for a whole program.
struct Style {
  /// About the most elements in a value.
  std::int64_t elements = 0;
  /// Inputs hold NaN and infinities, so nothing inexact is computed.
  bool non_finite = false;
};

/// A program or a region being generated, and the pool of values from which its steps draw.
class Draft {
 public:
  Draft(Dice& choices, Style whole, int nesting = 0) : dice(choices), style(whole), depth(nesting) {}

  Node parameter(const Type& type, Range range);
  Node constant(Scalar value, DType dtype);
  /// Adds an instruction whose elements are rounded `roundings` times if they are too large to be exact.
  Node compute(const ir::Operation& operation, const Nodes& operands, Range range, double roundings = 1);
  /// Adds an instruction that only moves or chooses elements, or whose result is not floating.
  Node move(const ir::Operation& operation, const Nodes& operands);
  Nodes control(const ir::Operation& operation, const Nodes& operands, const std::vector<Range>& ranges);

  /// Offers a value to later steps, unless it is too large or too uncertain to tell anything.
  void keep(const Node& node);
  /// A kept value, most often a recent one.
  Node pick(bool exact = false);
  /// A value of this type: a kept one, a new input, or a kept one refitted.
  Node obtain(const Type& type, bool exact = false);
  /// `x` must be exact unless both dtypes are floating.
  Node cast(const Node& x, DType dtype);
  /// A value made from `x` that is within `tame_bound`, and exact if `x` is.
  Node tame(const Node& x);

  /// The kept values that nothing uses.
  Nodes unused() const;
  ir::ProgramPtr finish(const Nodes& results);

  Dice& dice;
  const Style style;
  const int depth;

 private:
  Node refit(const Node& x, const Shape& shape);
  Node recent(const Nodes& nodes);
  ir::Values use(const Nodes& nodes);

  ir::Builder builder_;
  Nodes pool_;
  std::set<ir::Value> used_;
};

/// The range that holds both.
Range either(Range a, Range b);
/// The distance from 1 to the next float of `dtype`, or 0 for an integer.
double epsilon(DType dtype);

/// Adds a few instructions of a random kind.
void take_step(Draft& draft);
/// The next value of a variable or a carry.
Node successor(Draft& draft, const Node& state);
/// The next values of an `i32` scalar and of the arrays that follow it, after many small reads and writes.
Nodes random_updates(Draft& draft, const Nodes& state);

}  // namespace plait::fuzz
