#include <gtest/gtest.h>

#include "compiled.h"
#include "together.h"

namespace plait::fuzz {
namespace {

// Each thread has values of its own, so that scratch memory shared by mistake shows in the results.
TEST(FuzzThreads, ShareCompiledFunctions) {
  for_each_program(25, [](const RandomProgram& random) {
    const Compiled compiled(random);
    together(8, [&](int thread) { compiled.expect_eager_results(thread, 4); });
  });
}

TEST(FuzzThreads, KeepUndoLogsApart) {
  const auto check = [](const RandomProgram& random) {
    const Compiled compiled(random);
    together(4, [&](int thread) { compiled.expect_eager_results(thread, 3); });
  };
  for_each_program(15, check, Kind::updates);
}

}  // namespace
}  // namespace plait::fuzz
