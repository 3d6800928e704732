#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <vector>

#include "plait/plait.h"

// The table of ranges. A row gives a function of a few numbers, and its value and slopes in `long double`.
// ranges.cpp tries it over the whole range of each float dtype: eagerly and compiled, in forward and reverse mode.
namespace plait::ranges {

using Real = long double;
using Reals = std::vector<Real>;

struct Row {
  const char* text;
  /// How many numbers it takes. One or two meet in every pair of sizes, and more come in groups of every size.
  int width;
  /// From [points, width] to [points].
  Tensor (*function)(const Tensor& x);
  /// The value, then the slope in each number. NaN stands for one that does not exist, or is not checked.
  Reals (*exact)(const Reals& x);
  /// The error allowed, in units of eps. To it is added what a change of two units in each input would do.
  double ulps = 4;
  /// Whether the error of a slope is relative to the largest slope, as it is where one scale or sum serves all numbers.
  bool slopes_mix = false;

  friend std::ostream& operator<<(std::ostream& stream, const Row& row) { return stream << row.text; }
};

class Range : public testing::TestWithParam<Row> {};

}  // namespace plait::ranges

/// A row for a formula of `x`, followed by its value and slope.
#define UNARY(formula, ...)                 \
  Row {                                     \
    #formula, 1,                            \
        [](const Tensor& all) {             \
          const Tensor x = squeeze(all, 1); \
          return formula;                   \
        },                                  \
        [](const Reals& all) {              \
          const Real x = all[0];            \
          return Reals{__VA_ARGS__};        \
        }                                   \
  }

/// The same for a formula of `a` and `b`.
#define BINARY(formula, ...)                                         \
  Row {                                                              \
    #formula, 2,                                                     \
        [](const Tensor& all) {                                      \
          const Tensor a = all[{slice(), 0}], b = all[{slice(), 1}]; \
          return formula;                                            \
        },                                                           \
        [](const Reals& all) {                                       \
          const Real a = all[0], b = all[1];                         \
          return Reals{__VA_ARGS__};                                 \
        }                                                            \
  }

/// The same for a formula of the rows of four in `x`, followed by `exact` and any other fields.
#define GROUPED(formula, ...)                                         \
  Row {                                                               \
    #formula, 4, [](const Tensor& x) { return formula; }, __VA_ARGS__ \
  }
