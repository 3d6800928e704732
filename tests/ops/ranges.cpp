// What is checked for each row of the table of ranges.

#include "ops/ranges.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "test_device.h"

namespace plait::ranges {
namespace {

using detail::text;
using Point = std::vector<double>;

/// Plugins take subnormal numbers as 0, so what comes within a few powers of two of them is lost there.
bool is_on_plugin() { return test_device() != device("cpu:0"); }

/// About `count` sizes from the least of `dtype` to the greatest, and those where formulas change their ways.
Point sizes_of(DType dtype, int count) {
  const FloatInfo limits = finfo(dtype);
  const double low = std::log2(limits.smallest_normal) + (is_on_plugin() ? 8 : 0);
  Point sizes = {limits.max, 0.75 * limits.max, 1, 2, 0.5, 0.3, 3, 7.5, 20, 1 - limits.eps, 1 + limits.eps};
  if (!is_on_plugin()) sizes.push_back(limits.smallest_normal / 20);
  for (int i = 0; i < count; ++i) sizes.push_back(std::exp2(low + (std::log2(limits.max) - low) * (i + 0.37) / count));
  if (count < 100) return sizes;
  for (int i = 1; i < 140; ++i) sizes.push_back(0.01 * std::pow(1.087, i));
  for (const double beyond : {-0.3, 0.4}) sizes.push_back(std::log(limits.max) + beyond);
  return sizes;
}

std::vector<Point> points_for(int width, DType dtype) {
  Point numbers = {0};
  for (const double size : sizes_of(dtype, width == 1 ? 150 : 20)) numbers.insert(numbers.end(), {size, -size});
  std::vector<Point> points;
  std::mt19937 engine(1);
  const auto any_number = [&] { return numbers[engine() % numbers.size()]; };
  for (const double a : numbers) {
    if (width == 1) points.push_back({a});
    for (const double b : width == 2 ? numbers : Point()) points.push_back({a, b});
    if (width <= 2) continue;
    const double next = a * (1 - finfo(dtype).eps);
    points.insert(points.end(), {{a, a, a, a},
                                 {a, next, next, a},
                                 {a, 0.9 * a, 0.7 * a, 0.8 * a},
                                 {0.6 * a, -a, a, -0.7 * a},
                                 {a, 0, 0, 0},
                                 {1, a, -2, 0.5}});
    for (int i = 0; i < 4; ++i) points.push_back({a, any_number(), any_number(), any_number()});
  }
  return points;
}

/// What a row must give at a point, and how far each of those may be off.
struct Expected {
  Expected(const Row& row, const Reals& x, DType dtype) : values(row.exact(x)) {
    const FloatInfo own = finfo(dtype), working = finfo(accumulator_of(dtype));
    const int roundings = is_on_plugin() ? 2 : 1;  // XLA rounds to 16 bits inside `expm1` and `log1p`.
    Real steepest = 0;
    for (std::size_t i = 1; row.slopes_mix && i < values.size(); ++i)
      steepest = std::fmax(steepest, std::abs(values[i]));
    for (const Real value : values) {
      const Real size = errors.empty() ? std::abs(value) : std::max(std::abs(value), steepest);
      const Real underflow = working.smallest_normal * (is_on_plugin() ? 256 : 1) + own.smallest_normal * own.eps;
      errors.push_back(row.ulps * working.eps * size + (own.bits == 16 ? roundings * own.eps * std::abs(value) : 0) +
                       underflow);
    }
    // Slopes that mix need a little room: subnormal numbers have too few digits for a ratio, and their sum must fit.
    const bool are_subnormal = std::ranges::all_of(x, [&](Real v) { return std::abs(v) < working.smallest_normal; });
    const auto has_no_inverse = [&](Real v) { return is_on_plugin() && std::abs(v) > 1 / working.smallest_normal; };
    if (row.slopes_mix && (are_subnormal || std::ranges::any_of(x, has_no_inverse) || steepest > working.max / 4))
      std::fill(values.begin() + 1, values.end(), NAN);
    for (std::size_t i = 0; i < x.size(); ++i) {
      Reals moved = x;
      moved[i] *= 1 - 2 * working.eps;
      const Reals others = row.exact(moved);
      for (std::size_t j = 0; j < values.size(); ++j) {
        if (std::isfinite(others[j])) errors[j] += std::abs(others[j] - values[j]);
      }
    }
  }

  Reals values, errors;
};

/// The values at the points, the slopes by reverse mode, and the slopes by forward mode.
std::array<Tensor, 3> evaluate(const Row& row, const Tensor& x, const Tensor& directions) {
  const auto [y, pullback] = vjp(row.function, x);
  const Tensor along = jvp(row.function, repeat(x, row.width, 0), directions).second;
  return {y, pullback(ones_like(y)), along};
}

void check(const Row& row, DType dtype) {
  Point flat;
  for (const Point& point : points_for(row.width, dtype)) flat.insert(flat.end(), point.begin(), point.end());
  const std::int64_t count = std::ssize(flat) / row.width;
  const Tensor x = astype(tensor(flat, {count, row.width}), dtype);
  const Tensor directions = tile(eye(row.width, dtype), {count, 1});
  flat = x.to_vector<double>();
  const auto point = [&](std::int64_t i) { return Reals(&flat[i * row.width], &flat[i * row.width] + row.width); };
  std::vector<Expected> expected;
  for (std::int64_t i = 0; i < count; ++i) expected.emplace_back(row, point(i), dtype);

  const auto compiled = jit([&](const Tensor& at, const Tensor& along) { return evaluate(row, at, along); });
  for (const bool is_compiled : {false, true}) {
    const auto results = is_compiled ? compiled(x, directions) : evaluate(row, x, directions);
    for (const int kind : {0, 1, 2}) {
      const Point got = results[kind].to_vector<double>();
      const std::size_t each = kind == 0 ? 1 : row.width;
      ASSERT_EQ(got.size(), count * each);
      std::string wrong;
      int checked = 0, failed = 0;
      for (std::size_t i = 0; i < got.size(); ++i) {
        const std::size_t entry = kind == 0 ? 0 : 1 + i % each;
        const Real wanted = expected[i / each].values[entry], error = expected[i / each].errors[entry];
        const bool fits = std::abs(wanted) + error <= finfo(dtype).max;
        if (!fits) continue;
        ++checked;
        if (std::abs(got[i] - wanted) <= error || ++failed > 3) continue;
        wrong += text("\n  ", entry, ": ", got[i], ", not ", static_cast<double>(wanted), ", at");
        for (const Real number : point(i / each)) wrong += text(" ", static_cast<double>(number));
      }
      EXPECT_GT(checked, count / 8);
      EXPECT_EQ(failed, 0) << row << " on " << to_string(dtype) << (is_compiled ? ", compiled, " : ", eagerly, ")
                           << std::array{"values", "reverse mode", "forward mode"}[kind] << wrong;
    }
  }
}

TEST_P(Range, HoldsValuesAndSlopes) {
  for (const DType dtype : is_sampled() ? std::vector{f32} : std::vector{f32, f64, f16, bf16}) check(GetParam(), dtype);
}

}  // namespace
}  // namespace plait::ranges
