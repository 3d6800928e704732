// Work on a few elements of a large array touches only those, whatever control flow it goes through.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <functional>
#include <string>
#include <tuple>

#include "touched_pages.h"

namespace plait {
namespace {

using Pair = std::pair<Tensor, Tensor>;
/// From an array and an integer, the next array and a small result.
using Update = std::function<Pair(const Tensor&, const Tensor&)>;

constexpr std::int64_t size = 1 << 20;

Tensor numbers(const Shape& shape = {size}) { return reshape(astype(arange(size) % 1000, f32), shape); }
Tensor bump(const Tensor& x, const Tensor& i) { return index_update(x, {i}, x[i] + 1); }
bool same(const Tensor& a, const Tensor& b) { return all(a == b).item<bool>(); }

/// Expects a call that applies `update` to a variable to touch a few of its 1,024 pages, and to agree with `right`.
void expect_in_place(const Update& update, const Update& right, const Tensor& i = tensor(5001),
                     const Shape& shape = {size}) {
  const Variable array(numbers(shape));
  const auto call = jit([&](const Tensor& at) {
    const auto [next, result] = update(array.value(), at);
    array.assign(next);
    return result;
  });
  call(i);
  Tensor result;
  EXPECT_LE(touched_pages(array, [&] { result = call(i); }), 16) << call.optimized_program(i);
  const auto [expected, expected_result] = right(right(numbers(shape), i).first, i);
  EXPECT_TRUE(same(array.value(), expected));
  EXPECT_TRUE(same(result, expected_result));
}

/// Expects that of `update` by itself, and as the step of a scan.
void expect_in_place(const Update& update) {
  expect_in_place(update, update);
  const auto step = [&](const Pair& carry, const Tensor& i) {
    const auto [next, result] = update(carry.first, i);
    return Pair(next, carry.second + result);
  };
  expect_in_place([&](const Tensor& x, const Tensor& i) { return scan(step, Pair(x, tensor(0.0F)), i + arange(4)); },
                  [&](const Tensor& x, const Tensor& i) {
                    Pair carry(x, tensor(0.0F));
                    for (int k = 0; k < 4; ++k) carry = step(carry, i + k);
                    return carry;
                  });
}

/// Expects that of `update` on each of four rows, under `vmap`.
void expect_in_place_in_lanes(const Update& update, const Shape& row = {size / 4}) {
  const auto one_by_one = [&](const Tensor& x, const Tensor& i) {
    std::vector<Tensor> rows, results;
    for (int k = 0; k < 4; ++k) std::tie(rows.emplace_back(), results.emplace_back()) = update(x[k], i[k]);
    return Pair(stack(rows), stack(results));
  };
  expect_in_place(vmap(update), one_by_one, tensor({2000, 2001, 2002, 2007}), Shape{4} + row);
}

/// Applies `step` at `i`, and at each position below it down to a multiple of four.
Tensor walk_down(const Tensor& x, const Tensor& i,
                 const std::function<Tensor(const Tensor&, const Tensor&)>& step = bump) {
  const auto body = [&](const Pair& at) { return Pair(step(at.first, at.second), at.second - 1); };
  return while_loop([](const Pair& at) { return at.second % 4 != 0; }, body, Pair(x, i)).first;
}

Tensor bump_if_even(const Tensor& x, const Tensor& i) {
  return cond(i % 2 == 0, [&] { return bump(x, i); }, [&] { return x; });
}

TEST(InPlace, TheCountSeesACopy) {
  const Variable array(numbers());
  EXPECT_GT(touched_pages(array, [&] { array.assign(array.value() + 1); }), 1000);
}

TEST(InPlace, AWriteThatIsThenRead) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    const Tensor y = bump(x, i);
    return Pair(y, y[i] + y[astype(y[i], i32)]);
  });
}

TEST(InPlace, AChainOfWrites) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    const Tensor y = index_update(bump(bump(x, i), i + 1), {dynamic_slice(i + 2, 3)}, 7);
    return Pair(reshape(bump(reshape(y, {-1, 2}), i), {size}), y[i]);
  });
}

TEST(InPlace, TheOldValueIsUsedAfterTheWrite) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    const Tensor y = bump(x, i);
    return Pair(y, y[i] * x[i] + sum(x[dynamic_slice(i - 1, 3)]) + x[3]);
  });
}

TEST(InPlace, ACarryThatIsOnlyRead) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    const auto add = [&](const Pair& carry) { return Pair(carry.first, carry.second + carry.first[i]); };
    const auto [still_x, total] = scan([&](const Pair& carry) { return scan(add, carry, 2); }, Pair(x, x[0]), 3);
    return Pair(bump(still_x, i), total + x[i]);
  });
}

TEST(InPlace, InnerLoops) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    const Tensor y = walk_down(scan(bump, x, i + arange(2)), i);
    return Pair(y, y[i]);
  });
}

TEST(InPlace, Branches) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    const Tensor y = cond(i % 4 == 1, [&] { return walk_down(x, i); }, [&] { return bump_if_even(x, i); });
    return Pair(y, x[i]);
  });
}

TEST(InPlace, AnUntakenBranchThatReplacesAll) {
  expect_in_place([](const Tensor& x, const Tensor& i) {
    return Pair(cond(i < 0, [&] { return flip(x); }, [&] { return x; }), x[i]);
  });
}

TEST(InPlace, LoopsUnderVmap) {
  expect_in_place_in_lanes([](const Tensor& x, const Tensor& i) { return Pair(walk_down(x, i), x[i]); });
  expect_in_place_in_lanes([](const Tensor& x, const Tensor& i) {
    return Pair(walk_down(x, i, [](const Tensor& y, const Tensor& j) { return walk_down(y, j); }), x[i]);
  });
}

TEST(InPlace, BranchesUnderVmap) {
  expect_in_place_in_lanes([](const Tensor& x, const Tensor& i) { return Pair(walk_down(x, i, bump_if_even), x[i]); });
  expect_in_place_in_lanes([](const Tensor& x, const Tensor& i) {
    return Pair(cond(i % 2 == 0, [&] { return walk_down(x, i); }, [&] { return bump(x, i - 1); }), x[i]);
  });
}

TEST(InPlace, ALaterAxisUnderVmap) {
  const auto update = [](const Tensor& x, const Tensor& i) {
    return Pair(index_update(x, {slice(), i}, 1, Combine::add), x[{slice(), i}]);
  };
  expect_in_place_in_lanes(update, {2, size / 8});
}

TEST(InPlace, AnyMixOfIndices) {
  using Indices = std::function<std::vector<Index>(const Tensor&)>;
  const Indices mixes[] = {
      [](const Tensor& i) { return std::vector<Index>{i, 0, 1}; },
      [](const Tensor& i) { return std::vector<Index>{i, slice(1, 3)}; },
      [](const Tensor& i) { return std::vector<Index>{i, slice(), i % 2}; },
  };
  const Shape shape{size / 256, 8, 8};
  for (const Indices& indices : mixes) {
    const Update update = [&](const Tensor& x, const Tensor& i) {
      return Pair(index_update(x, indices(i), 3, Combine::add), sum(subscript(x, indices(i))));
    };
    expect_in_place(update, update, tensor({5001, -1, 5001}), shape.with(0, size / 64));
    const auto step = [&](const Tensor& x, const Tensor& i) { return update(x, i).first; };
    expect_in_place_in_lanes([&](const Tensor& x, const Tensor& i) { return Pair(walk_down(x, i, step), i); }, shape);
  }
  const Update wide = [](const Tensor& x, const Tensor& i) {
    return Pair(index_update(index_update(x, {1, 7}, -1), {dynamic_slice(i % 2, 1), dynamic_slice(i, 2)}, -2), i);
  };
  expect_in_place(wide, wide, tensor(5001), {2, size / 2});
}

TEST(InPlace, ACallThatFailsPutsBackWhatItWrote) {
  const Variable array(numbers()), calls(tensor(0));
  const auto call = jit([&](const Tensor& i, const Tensor& replaces, const Tensor& j) {
    calls.assign(calls.value() + 1);
    array.assign(walk_down(bump(array.value(), i), i));
    cond(replaces, [&] { array.assign(-array.value()); }, [] {});
    array.assign(index_update(array.value(), {dynamic_slice(i, 2)}, 0));
    return array.value()[j];
  });
  ASSERT_NE(call.optimized_program(tensor(0), tensor(false), tensor(0)).find("undo log"), std::string::npos);
  for (const bool replaces : {false, true}) {
    EXPECT_THROW(call(tensor(5003), tensor(replaces), tensor(1 << 30)), Error);
    EXPECT_TRUE(same(array.value(), numbers()));
    EXPECT_EQ(calls.value().item<int>(), 0);
  }
}

TEST(InPlace, AValueThatSomeoneHoldsStaysAsItIs) {
  const Variable array(numbers());
  const auto call = jit([&](const Tensor& i) {
    array.assign(bump(array.value(), i));
    return array.value()[i];
  });
  const Tensor held = array.value();
  EXPECT_EQ(call(tensor(7)).item<float>(), 8);
  EXPECT_TRUE(same(held, numbers()));
}

TEST(InPlace, ReadersDoNotWaitForLongWorkOrForTheHost) {
  const Variable array(numbers());
  const auto plan_with = [&](const std::function<Tensor(const Tensor&)>& after) {
    const auto call = jit([&](const Tensor& i) {
      array.assign(bump(array.value(), i));
      return after(array.value()[i]);
    });
    return call.optimized_program(tensor(0));
  };
  const auto logs = [](const std::string& plan) { return plan.find("undo log") != std::string::npos; };
  EXPECT_TRUE(logs(plan_with([](const Tensor& x) { return scan([](const Tensor& y) { return sin(y); }, x, 100); })));
  EXPECT_FALSE(
      logs(plan_with([](const Tensor& x) { return scan([](const Tensor& y) { return sin(y); }, x, 1 << 30); })));
  EXPECT_FALSE(logs(plan_with([](const Tensor& x) { return debug_print(x), x; })));
}

}  // namespace
}  // namespace plait
