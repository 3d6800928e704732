// Why a function was traced again, and the search for captured C++ values that have changed.

#include <gtest/gtest.h>
#include <plait/plait.h>

#include <string>
#include <utility>
#include <vector>

#include "expectations.h"

namespace plait {
namespace {

TEST(WhyRetraced, NamesWhatChanged) {
  Tensor offset = tensor(1.0);
  const auto f = jit([&](const Tensor& x, int factor) { return x * factor + offset; });
  const auto explains = [&](const char* part) { return f.why_retraced().find(part) != std::string::npos; };
  f(ones({2}), 1);
  EXPECT_TRUE(explains("no trace yet")) << f.why_retraced();
  f(ones({3}), 1);
  EXPECT_TRUE(explains("is f32[3], and was f32[2]")) << f.why_retraced();
  f(ones({3}), 5);
  EXPECT_TRUE(explains("is 5, and was 1")) << f.why_retraced();
  offset = tensor(2.0);
  f(ones({3}), 5);
  EXPECT_TRUE(explains("a captured tensor")) << f.why_retraced();
}

class CheckCaptures : public testing::Test {
 protected:
  void SetUp() override { check_captures(true); }
  void TearDown() override { check_captures(false); }
};

TEST_F(CheckCaptures, FindsANumberThatChangedInACallee) {
  double factor = 2;
  const auto inner = jit("scale", [&](const Tensor& x) { return x * factor; });
  const auto outer = jit([&](const Tensor& x) { return inner(x) + 1; });
  for (int call = 0; call < 2; ++call) EXPECT_EQ(outer(1.0).item<float>(), 3);
  factor = 3;
  EXPECT_REFUSED(outer(1.0), "scale", "has changed", "as an argument");
}

TEST_F(CheckCaptures, FindsContainersThatWereSwapped) {
  std::vector<Tensor> tables = {tensor({1, 2})};
  std::vector<Tensor> other_tables = {tensor({1, 3})};
  const auto look_up = jit([&] { return sum(tables[0]); });
  look_up();
  std::swap(tables, other_tables);
  EXPECT_REFUSED(look_up(), "[1, 2]", "is now [1, 3]");

  std::vector<Variable> model = {Variable(tensor(1.0))};
  std::vector<Variable> rival = {Variable(tensor(1.0))};
  const auto read = jit([&] { return model[0].value(); });
  read();
  std::swap(model, rival);
  EXPECT_REFUSED(read(), "a variable of f32[]", "is now another");

  const auto compare = jit([&] { return model[0].value() - rival[0].value(); });
  compare();
  std::swap(model, rival);
  EXPECT_REFUSED(compare(), "a variable of f32[]", "is now another");
}

TEST_F(CheckCaptures, LeavesStateAndRandomNumbersAlone) {
  const Variable count(tensor(0));
  const random::Generator stream(1);
  const auto step = jit([&] {
    count.assign(count.value() + 1);
    return random::normal(stream, {4});
  });
  for (int call = 0; call < 3; ++call) step();
  const random::Generator twin(1);
  for (int call = 0; call < 3; ++call) std::ignore = random::normal(twin, {4});
  EXPECT_TRUE(is_close(step(), random::normal(twin, {4})));
  EXPECT_EQ(count.value().item<int>(), 4);
}

}  // namespace
}  // namespace plait
