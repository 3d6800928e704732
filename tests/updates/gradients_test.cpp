// The gradient through n small reads of an array takes work in proportion to n plus its size, not n times its size.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <functional>
#include <map>
#include <sstream>
#include <string>

namespace plait {
namespace {

using Pair = std::pair<Tensor, Tensor>;
using Loss = std::function<Tensor(const Tensor&)>;

constexpr int rows = 123, columns = 7;

Tensor matrix() { return reshape(astype(arange(rows * columns) % 11, f32), {rows, columns}); }
/// Some appear twice.
Tensor positions() { return square(arange(40)) % rows; }

/// The instructions that compute a whole matrix: at the top of a plan, and in the plans of its regions.
struct Wholes {
  int outside = 0, inside = 0;
};

Wholes count_wholes(const std::string& plan) {
  Wholes count;
  // A region is printed as it was traced, and again as it is run. Only the second is followed by a plan.
  std::map<std::size_t, int> by_indent;
  std::istringstream lines(plan);
  for (std::string line; std::getline(lines, line);) {
    const std::size_t indent = line.find_first_not_of(' ');
    const auto has = [&](const char* part) { return line.find(part) != std::string::npos; };
    if (has("program(")) by_indent[indent + 2] = 0;
    if (has("plan, with")) (indent == 0 ? count.outside : count.inside) += by_indent[indent + 2];
    const bool is_in_place =
        has("= scatter") || has("= dynamic_update") || has("= scan") || has("= cond") || has("= reshape");
    if ((has("f32[123, 7]") || has("f32[861]")) && has(" = ") && !is_in_place) ++by_indent[indent];
  }
  return count;
}

/// The slope in a direction comes from forward mode, which shares no rule for reads with reverse mode.
void expect_linear_gradient(const Loss& loss) {
  const auto compiled = jit(grad(loss));
  const Tensor gradient = compiled(matrix());
  const Tensor direction = flip(matrix()) - 5;
  EXPECT_EQ(sum(gradient * direction).item<float>(), jvp(loss, matrix(), direction).second.item<float>());
  EXPECT_TRUE(all(gradient == grad(loss)(matrix())).item<bool>());
  const std::string plan = compiled.optimized_program(matrix());
  const Wholes count = count_wholes(plan);
  EXPECT_GE(count.outside, 1) << plan;
  EXPECT_LE(count.outside, 6) << plan;
  EXPECT_EQ(count.inside, 0) << plan;
}

/// A loss that adds the squares of 40 parts, in a C++ loop.
Loss over_parts(const std::function<Tensor(const Tensor&, int)>& part) {
  return [=](const Tensor& x) {
    Tensor total = tensor(0.0F);
    for (int i = 0; i < 40; ++i) total = total + sum(square(part(x, i)));
    return total;
  };
}

/// A loss that adds a term for each of `positions`, in a scan.
Loss over_steps(const std::function<Tensor(const Tensor&, const Tensor&)>& term) {
  return [=](const Tensor& x) {
    return scan([&](const Tensor& total, const Tensor& i) { return total + term(x, i); }, tensor(0.0F), positions());
  };
}

Tensor row_term(const Tensor& x, const Tensor& i) { return sum(square(x[i])); }

TEST(SliceGradients, Unstack) {
  expect_linear_gradient([](const Tensor& x) {
    Tensor total = zeros({columns});
    for (const Tensor& row : unstack(x)) total = total + square(row);
    return sum(total);
  });
}

TEST(SliceGradients, ReadsInACppLoop) {
  expect_linear_gradient(over_parts([](const Tensor& x, int i) { return x[i * i % rows]; }));
  expect_linear_gradient(over_parts([](const Tensor& x, int i) { return x[{slice(i, i + 5, 2), i % columns}]; }));
  expect_linear_gradient(over_parts([](const Tensor& x, int i) { return x[positions()[i]]; }));
  expect_linear_gradient(over_parts(
      [](const Tensor& x, int i) { return subscript(x, {dynamic_slice(tensor(4 * i), 2)}, OutOfRange::clamp); }));
}

TEST(SliceGradients, ReadsInCompiledCalls) {
  const auto row = jit([](const Tensor& x, int i) { return x[i]; });
  expect_linear_gradient(over_parts([&](const Tensor& x, int i) { return row(x, i); }));
}

TEST(SliceGradients, ReadsInAScan) {
  expect_linear_gradient(over_steps([](const Tensor& x, const Tensor& i) {
    return row_term(x, i) + sum(x[dynamic_slice(floor_divide(i, 2), 2)] * x[3]) + x[{i, i % columns}];
  }));
}

TEST(SliceGradients, ReadsOfAPartOfAPart) {
  expect_linear_gradient(over_steps([](const Tensor& x, const Tensor& i) {
    return sum(square(x[{i, slice(1, 6)}])) + x[{slice(1, none, 2), slice()}][floor_divide(i, 3)][2] +
           square(swapaxes(x, 0, 1)[{i % columns, i}]);
  }));
}

TEST(SliceGradients, ReadsInABranchOrAnInnerScan) {
  expect_linear_gradient(over_steps([](const Tensor& x, const Tensor& i) {
    return cond(i % 2 == 0, [&] { return row_term(x, i); }, [] { return tensor(1.0F); });
  }));
  expect_linear_gradient(over_steps([](const Tensor& x, const Tensor& i) {
    return scan([&](const Tensor& total, const Tensor& j) { return total + row_term(x, j); }, tensor(0.0F),
                floor_divide(i, 2) + arange(3));
  }));
}

TEST(SliceGradients, ACarryThatIsOnlyReadIsNotKeptForEachStep) {
  const Loss loss = [](const Tensor& x) {
    const auto step = [](const Pair& at, const Tensor& i) { return Pair(at.first, at.second + row_term(at.first, i)); };
    return scan(step, Pair(x, tensor(0.0F)), positions()).second;
  };
  expect_linear_gradient(loss);
  EXPECT_EQ(jit(grad(loss)).optimized_program(matrix()).find("[40, 123, 7]"), std::string::npos);
}

TEST(SliceGradients, WritesInAScan) {
  expect_linear_gradient([](const Tensor& x) {
    const auto step = [](const Tensor& y, const Tensor& i) {
      return index_update(y, {stack({i, i, floor_divide(i, 2)})}, y[floor_divide(i, 3)] + 1);
    };
    return sum(square(scan(step, x, positions())));
  });
}

// A lane that does not take the branch reads a 0 there, where the slope of the root is infinite.
TEST(SliceGradients, AnIdleLaneOfABranchThatWritesAddsNoNan) {
  const auto one = [](const Tensor& x, const Tensor& i) {
    const auto take_roots = [&] {
      const Tensor y = index_update(x, {i}, sqrt(x[i]));
      return index_update(y, {i + 1}, sqrt(y[i + 1]));
    };
    return sum(cond(x[i] > 0, take_roots, [&] { return x; }));
  };
  const Tensor x = tensor({{4.0F, 16.0F, 3.0F}, {1.0F, 0.0F, 0.0F}});
  const Tensor gradient = grad([&](const Tensor& y) { return sum(vmap(one)(y, tensor({0, 1}))); })(x);
  EXPECT_TRUE(all(gradient == tensor({{0.25F, 0.125F, 1.0F}, {1.0F, 1.0F, 1.0F}})).item<bool>()) << gradient;
}

}  // namespace
}  // namespace plait
