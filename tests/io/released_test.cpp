// The files that Plait 0.1 wrote keep opening whole.

#include "expectations.h"
#include "io/released/run.h"
#include "paths.h"

namespace plait {
namespace {

const std::string folder = source_path("tests/io/released");

TEST(Released, EveryEntryOfAWeightsFileIsLoaded) {
  const ReleasedRun run(7);
  io::load(folder + "/weights.safetensors", run.model);
  const NamedTensors loaded = io::state_of(run.model);
  const NamedTensors stored = io::read_safetensors(folder + "/weights.safetensors").tensors;
  EXPECT_EQ(loaded.size(), stored.size());
  for (const auto& [path, value] : stored) EXPECT_TRUE(is_same(loaded.at(path), value)) << path;
}

TEST(Released, ARunResumesFromItsCheckpointToTheSameWeights) {
  ReleasedRun run(7);
  EXPECT_EQ(io::Checkpoints(folder).restore(run.state())->at("note"), "five");
  EXPECT_EQ(run.position.index, 5);
  EXPECT_EQ(run.adam.steps.value().item<int>(), 5);
  run.train(5);
  const NamedTensors resumed = io::state_of(run.model);
  for (const auto& [path, value] : io::read_safetensors(folder + "/weights.safetensors").tensors) {
    EXPECT_TRUE(is_close(resumed.at(path), value)) << path;
  }
}

}  // namespace
}  // namespace plait
