// Another program wrote these files, and this one has none of its ops.

#include <cstdlib>
#include <iomanip>
#include <sstream>

#include "expectations.h"
#include "paths.h"
#include "plait/plait.h"
#include "scratch_folder.h"
#include "together.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;

/// The parameter is a format version, or 0 for a file that is written now.
class FreshProcess : public testing::TestWithParam<int> {
 protected:
  std::string find_file() const {
    if (GetParam() > 0) return source_path(detail::text("tests/saved/version", GetParam(), ".plait"));
    std::ostringstream command;
    command << program_path("saved-writer") << ' ' << std::quoted(folder.path("new.plait"));
    EXPECT_EQ(std::system(command.str().c_str()), 0);  // NOLINT(bugprone-command-processor)
    return folder.path("new.plait");
  }

  const ScratchFolder folder;
  const SavedFunction function{find_file()};
  const Tensor row = tensor({{1.0, 2.2, 1.0}});
  const Tensor scores = tensor({{8.5, 1.228}});
};

TEST_P(FreshProcess, Runs) {
  EXPECT_EQ(function.inputs(), std::vector<std::string>{"x"});
  EXPECT_EQ(function.outputs(), (std::vector<std::string>{"scores", "total"}));
  for (const std::int64_t rows : {1, 4}) {
    const NamedTensors outputs = function.run({{"x", tile(row, {rows, 1})}});
    EXPECT_TRUE(is_close(outputs.at("scores"), tile(scores, {rows, 1})));
    EXPECT_TRUE(is_same(outputs.at("total"), full({rows}, 8.0)));
  }
}

TEST_P(FreshProcess, DifferentiatesByTheSavedRules) {
  const auto gradient_of = [&](int output) { return grad([&](Tensor x) { return sum(function({x})[output]); })(row); };
  EXPECT_TRUE(is_close(gradient_of(0), tensor({{10.0, 10.0, 0.0}})));
  EXPECT_TRUE(is_close(gradient_of(1), tensor({{1.0, 2.0, 3.0}})));

  const NamedTensors gradients = grad(function.variables(), [&] { return sum(function({row})[0]); });
  EXPECT_EQ(gradients.size(), 1);
  EXPECT_TRUE(is_close(gradients.at("weight"), tensor({{10.0, 10.0}, {22.0, 22.0}, {10.0, 10.0}})));
}

TEST_P(FreshProcess, ServesAndTakesNewWeights) {
  const serve::Evaluator evaluator(function.for_any_batch(), function.variables(), Tensors{row}, {.max_batch = 8});
  together(6, [&](int thread) {
    const Tensor rows = tile(row, {thread + 1, 1});
    EXPECT_TRUE(is_close(evaluator({rows}).output[0], tile(scores, {thread + 1, 1})));
  });
  function.variables().at("shift").assign(tensor({1.5, 0.5}));
  EXPECT_TRUE(is_close(evaluator({row}).output[0], scores));
  evaluator.publish(function.variables());
  EXPECT_TRUE(is_close(evaluator({row}).output[0], scores + 1));
}

// Plait 0.1 saved `tuple(table[i], index_update(table, {i}, 0), table[dynamic_slice(i[1], 2)], one_hot(i, 3))`, for a
// table of 10, 20 and 30.
TEST(FormatOne, KeepsItsMeaningForIndicesOutOfRange) {
  const Tensors results = SavedFunction(source_path("tests/saved/out_of_range1.plait"))({tensor({-1, 7})});
  EXPECT_TRUE(is_same(results[0], tensor({30, 0})));
  EXPECT_TRUE(is_same(results[1], tensor({10, 20, 0})));
  EXPECT_TRUE(is_same(results[2], tensor({20, 30})));
  EXPECT_TRUE(is_same(results[3], zeros({2, 3})));
}

INSTANTIATE_TEST_SUITE_P(Versions, FreshProcess, testing::Range(0, SavedFunction::format_version + 1));

}  // namespace
}  // namespace plait
