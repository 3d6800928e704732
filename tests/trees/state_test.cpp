// No state is lost without a word.

#include "plait/io/checkpoints.h"
#include "scratch_folder.h"
#include "trees/models.h"

namespace plait {
namespace {

class LostState : public testing::Test {
 protected:
  const ScratchFolder folder;
  const std::string path = folder.path("state.safetensors");
  const Gain model{3}, other{5};
  const NamedTensors gradients = {{"weight", tensor(1.0)}};
};

TEST_F(LostState, APointerToAModelIsSavedAsTheModel) {
  io::save(path, &model);
  io::load(path, other);
  EXPECT_EQ(other.value(), 3);
  const auto owned = std::make_unique<Gain>();
  io::load(path, owned.get());
  EXPECT_EQ(owned->value(), 3);
  io::save(path, std::make_shared<Gain>(7));
  io::load(path, owned);
  EXPECT_EQ(owned->value(), 7);
}

TEST_F(LostState, SavingNothingIsRefusedAndKeepsTheOldFile) {
  io::save(path, model);
  EXPECT_REFUSED(io::save(path, static_cast<const Gain*>(nullptr)), "null");
  EXPECT_REFUSED(io::save(path, std::unique_ptr<Gain>()), "no state");
  EXPECT_REFUSED(io::save(path, nn::Dense()), "no state");
  EXPECT_REFUSED(io::load(path, std::vector<Gain>(), {.allow_extra = true}), "no state");
  EXPECT_REFUSED(io::Checkpoints(folder.path()).save_in_background(std::tuple()), "no state");
  EXPECT_EQ(io::read_safetensors(path).tensors.size(), 1);
}

TEST_F(LostState, PlainValuesBesideAModelAreRestored) {
  struct Progress {
    int step = 0;
    nn::Mode mode = nn::infer;
    std::optional<double> best;
    PLAIT_FIELDS(step, mode, best);
  };
  using Values = std::tuple<std::size_t, double, bool, std::string, std::vector<float>, Progress>;
  const io::Checkpoints checkpoints(folder.path());
  const Values saved{1ULL << 40, 0.1, true, "warm-up", {1, 2}, {7, nn::train, 0.5}};
  checkpoints.save(std::tie(model, saved));

  Values loaded;
  checkpoints.restore(std::tie(other, loaded));
  const auto& [count, rate, flag, phase, history, progress] = loaded;
  EXPECT_EQ(std::tie(count, rate, flag, phase), std::tuple(1ULL << 40, 0.1, true, "warm-up"));
  EXPECT_EQ(history, (std::vector<float>{1, 2}));
  EXPECT_EQ(std::tie(progress.step, progress.mode, progress.best), std::tuple(7, nn::train, 0.5));
}

TEST_F(LostState, TheNumbersOfARunAreStateAndThoseOfAModelAreNot) {
  struct Model {
    Gain gain;
    nn::Dropout dropout{0.5, random::Generator(0)};
    int depth = 1;
    PLAIT_FIELDS(gain, dropout, depth);
  };
  struct Run {
    Model model;
    nn::Sgd sgd{model, 0.1};
    int step = 0;
    PLAIT_FIELDS(model, sgd, step);
  };
  EXPECT_EQ(saved_paths(Run()),
            (Paths{"model.dropout.generator", "model.gain.weight", "sgd.learning_rate", "sgd.steps", "step"}));
  io::save(path, Run{.step = 9});
  Run run;
  io::load(path, run);
  EXPECT_EQ(run.step, 9);
}

TEST_F(LostState, ARecordWithAGeneratorOrATensorIsNoModel) {
  struct Progress {
    int step = 0;
    random::Generator generator{0};
    Tensor best = tensor(1.0);
    PLAIT_FIELDS(step, generator, best);
  };
  io::save(path, std::tuple(model, Progress{.step = 9}));
  Progress progress;
  io::load(path, std::tie(other, progress));
  EXPECT_EQ(progress.step, 9);
}

TEST_F(LostState, ACounterInsideAModelIsReported) {
  struct Counted {
    Gain gain;
    int depth = 2, step = 0;
    std::map<std::string, int> vocabulary = {{"\xff", 1}};
    PLAIT_FIELDS(gain, depth, step, vocabulary);
  } counted;
  io::save(path, Counted{.step = 9}, {{"note", "mine"}});
  testing::internal::CaptureStderr();
  EXPECT_EQ(io::load(path, counted), (io::Metadata{{"note", "mine"}}));
  EXPECT_NE(testing::internal::GetCapturedStderr().find(": \"step\" (0, saved as \"9\")."), std::string::npos);
}

TEST_F(LostState, ATemporaryCopyIsNotLoadedInto) {
  io::save(path, std::tuple(model, 2));
  EXPECT_REFUSED(io::load(path, std::pair(other, 0)), "temporary", "std::tie");
  EXPECT_EQ(other.value(), 5);
  EXPECT_REFUSED(io::load_state(std::vector{tensor(1)}, {{"0", tensor(2)}}), "temporary");
  EXPECT_REFUSED(map_tensors(model, other, add), "no tensor", "polyak_update");
}

TEST_F(LostState, ALoadThatDoesNotFitChangesNoNumber) {
  int step = 1;
  io::save(path, std::tuple(model, 2.5));
  EXPECT_REFUSED(io::load(path, std::tie(other, step)), "wrong type", "f64[] for i32[]");
  io::save(path, std::tuple(model, 2, model.weight.value()));
  EXPECT_REFUSED(io::load(path, std::tie(other, step)), "extra");
  EXPECT_EQ(step, 1);
  EXPECT_EQ(other.value(), 5);
}

TEST_F(LostState, ANumberThatCannotBeLoadedIsReported) {
  int absent = 0;
  const int fixed = 0;
  io::save(path, std::tuple(model, 2));
  testing::internal::CaptureStderr();
  io::load(path, std::tie(other, fixed, absent));
  EXPECT_TRUE(testing::internal::GetCapturedStderr().ends_with("\"1\" (const), \"2\" (no entry)\n"));
}

TEST_F(LostState, AnOptimizerRefusesAnotherModel) {
  const nn::Sgd sgd(model, 1);
  sgd.update(Gain(model), gradients);
  EXPECT_REFUSED(sgd.update(other, gradients), "another model", "weight");
  EXPECT_EQ(other.value(), 5);
}

TEST_F(LostState, AWarmStepRefusesAnotherModelToo) {
  const nn::Sgd sgd(model, 1), other_sgd(other, 1);
  const auto both_given = jit([&](const Gain& m, const nn::Sgd& o) { o.update(m, gradients); });
  const auto model_given = jit([&](const Gain& m) { sgd.update(m, gradients); });
  const auto optimizer_given = jit([&](const nn::Sgd& o) { o.update(model, gradients); });
  both_given(model, sgd);
  model_given(model);
  optimizer_given(sgd);
  EXPECT_REFUSED(both_given(other, sgd), "another model");
  EXPECT_REFUSED(model_given(other), "another model");
  EXPECT_REFUSED(optimizer_given(other_sgd), "another model");
  EXPECT_EQ(model.value(), 0);
  both_given(other, other_sgd);
  EXPECT_EQ(other.value(), 4);
  EXPECT_EQ(both_given.trace_count(), 1);
}

TEST_F(LostState, ALossMustDependOnTheModel) {
  const Tensor outside = model(tensor(1.0));
  const auto of_other = [&] { return grad(model, [&] { return other(tensor(1.0)); }); };
  EXPECT_REFUSED(of_other(), "depends on no trainable variable");
  EXPECT_REFUSED(jit(of_other)(), "depends on no trainable variable");
  EXPECT_REFUSED(grad(model, [&] { return square(outside); }), "inside the function");
  EXPECT_EQ(grad(std::tie(model, other), [&] { return other(tensor(1.0)); }).at("0.weight").item<float>(), 0);
}

TEST_F(LostState, APartialLoadMustLoadSomething) {
  io::save(path, std::tie(model));
  EXPECT_REFUSED(io::load(path, other, {.allow_missing = true, .allow_extra = true}), "nothing was loaded", "0.weight");
}

TEST_F(LostState, ATiedVariableLoadsUnderAnyOfItsPaths) {
  io::load_state(std::tie(other, other), {{"1.weight", tensor(7.0)}});
  EXPECT_EQ(other.value(), 7);
}

TEST_F(LostState, CopyingWeightsRefusesTensorsThatWouldStayBehind) {
  EXPECT_REFUSED(nn::copy_weights(std::pair(model, tensor(1)), std::pair(other, tensor(2))), "differ in 1");
  nn::copy_weights(std::pair(model, tensor(1)), std::pair(other, tensor(1)));
  EXPECT_EQ(other.value(), 3);
}

}  // namespace
}  // namespace plait
