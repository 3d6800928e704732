// The functions that an evaluator refuses, and the right ones that it must not.

#include <plait/plait.h>

#include "scratch_folder.h"
#include "support.h"

namespace plait::serve {
namespace {

using Body = std::function<Tensor(Tensor)>;

Tensor noise(const Shape& shape) {
  static const random::Generator seed(0);
  return random::normal(seed, shape);
}

TEST(ServedFunctions, OneThatCapturesTheModelIsRefused) {
  const nn::Dense model(4, 2, random::Generator(0));
  const auto captures = [&](const nn::Dense& /*given*/, Tensor x) { return model(x); };
  EXPECT_REFUSED(Evaluator(jit(captures), model, zeros({1, 4})), "captures the live variable \"weight\"");
  const auto in_part = [model](const nn::Dense& given, Tensor x) { return given(x) + model.bias.value(); };
  EXPECT_REFUSED(Evaluator(jit(in_part), model, zeros({1, 4}), {.max_batch = 1}), "\"bias\"");
  EXPECT_REFUSED(Evaluator(jit(captures), nn::Dense(4, 2, random::Generator(1)), zeros({1, 4})), "another model");

  const auto inner = jit([&](Tensor x) { return model(x); });
  const auto around = [&](const nn::Dense& /*given*/, Tensor x) { return inner(x); };
  const Evaluator eager(captures, model, zeros({1, 4}));
  const Evaluator wrapped(around, model, zeros({1, 4}));
  for (int request = 0; request < 2; ++request) {
    EXPECT_REFUSED(eager(ones({1, 4})), "captures the live variable");
    EXPECT_REFUSED(wrapped.submit(ones({1, 4})).get(), "captures the live variable");
  }
}

TEST(ServedFunctions, OtherStateMayBeCapturedAndCheckingLeavesItAlone) {
  const random::Generator generator(0);
  const nn::Dense model(4, 2, generator);
  const Variable temperature(tensor(2.0)), calls(tensor(0));
  const auto draws = generator.state().draws;
  const auto forward = [&](const nn::Dense& layer, Tensor x) {
    calls.assign(calls.value() + 1);
    return layer(x) / temperature.value() + random::normal(generator, {x.shape(0), 2});
  };
  Evaluator(jit(forward), model, zeros({1, 4}))(noise({3, 4}));
  Evaluator(forward, model, zeros({1, 4}))(noise({3, 4}));
  EXPECT_EQ(calls.value().item<int>(), 2);
  EXPECT_EQ(generator.state().draws, draws + 2);

  const Evaluator fixed(jit([&](Tensor x) { return model(x); }), zeros({1, 4}));
  EXPECT_TRUE(is_close(fixed(ones({1, 4})).output, model(ones({1, 4}))));
}

TEST(ServedFunctions, OneThatMixesRowsIsRefused) {
  const nn::BatchNorm norm(4);
  const std::vector<Body> mixing = {
      [](Tensor x) { return x - mean(x, 0); },
      [](Tensor x) { return softmax(x, 0); },
      [](Tensor x) { return cumulative_sum(x, 0); },
      [](Tensor x) { return flip(x, 0); },
      [](Tensor x) { return x - min(x); },
      [](Tensor x) { return x + 0.01 * mean(x); },
      [](Tensor x) { return reshape(matrix_transpose(x), x.shape()); },
      [&](Tensor x) { return astype(norm(x, nn::train), bf16); },
  };
  for (const Body& body : mixing) {
    EXPECT_REFUSED(Evaluator(jit([&](Tensor x) { return body(x); }), zeros({1, 4})), "mixes rows");
    EXPECT_REFUSED(Evaluator(body, zeros({1, 4})).warm_up(), "mixes rows");
    const Evaluator evaluator(body, zeros({1, 4}));
    EXPECT_REFUSED(evaluator(noise({2, 4})), "mixes rows");
    EXPECT_REFUSED(evaluator(noise({1, 4})), "mixes rows");
  }
  EXPECT_REFUSED(Evaluator(jit([](Tensor x) { return x - min(x); }), tensor({0})), "mixes rows");
  EXPECT_REFUSED(Evaluator(jit([](Tensor x) { return x && any(!x); }), tensor({true})), "mixes rows");
}

TEST(ServedFunctions, MixingThatZeroWeightsHideIsFoundOnceTheyChange) {
  const Variable weight(tensor(0.0));
  const auto forward = jit([](const Variable& w, Tensor x) { return w.value() * (x - mean(x)); });
  const Evaluator evaluator(forward, weight, zeros({1}));
  EXPECT_TRUE(is_same(evaluator(tensor({1.0, 2.0})).output, zeros({2})));
  weight.assign(tensor(1.0));
  evaluator.publish(weight);
  EXPECT_REFUSED(evaluator(tensor({1.0, 2.0})), "mixes rows");
}

TEST(ServedFunctions, OneThatCrossesRowsWithoutMixingThemIsServed) {
  const auto halvings = [](Tensor x) {
    const auto step = [](Tensor y) { return where(y > 1, y / 2, y); };
    return while_loop([](Tensor y) { return any(y > 1); }, step, abs(x) * 9);
  };
  const std::vector<Body> right = {
      [](Tensor x) { return exp(x - max(x)) / sum(exp(x - max(x)), -1, keepdims); },
      [](Tensor x) { return gather(x, {arange(x.shape(0)), argmax(x, 1)}); },
      [](Tensor x) { return reshape(tanh(flatten(x)), x.shape()); },
      [](Tensor x) { return log(-abs(x)) < 0; },
      halvings,
  };
  const Tensor x = noise({3, 4});
  for (const Body& body : right) {
    EXPECT_TRUE(is_close(Evaluator(jit([&](Tensor y) { return body(y); }), zeros({1, 4}))(x).output, body(x)));
    EXPECT_TRUE(is_close(Evaluator(body, zeros({1, 4}))(x).output, body(x)));
  }
}

TEST(ServedFunctions, ALoopGetsOnlyRealRows) {
  const auto to_eight = [](Tensor x) {
    return while_loop([](Tensor y) { return any(y != 8); }, [](Tensor y) { return where(y != 8, y * 2, y); }, x);
  };
  EXPECT_TRUE(is_same(Evaluator(jit(to_eight), tensor({1}))(tensor({1, 4})).output, tensor({8, 8})));
  const Evaluator mixing(jit([&](Tensor x) { return to_eight(x) * flip(x, 0); }), tensor({1}));
  EXPECT_REFUSED(mixing(tensor({1, 4})), "mixes rows");
}

TEST(ServedFunctions, WarmingUpCompilesWhatAWrappedFunctionNeeds) {
  const nn::Dense model(4, 3, random::Generator(0));
  const auto inner = jit([](const nn::Dense& layer, Tensor x) { return layer(x) * 0.37; });
  const Evaluator evaluator([&](const nn::Dense& layer, Tensor x) { return inner(layer, x); }, model, zeros({1, 4}),
                            {.max_batch = 4});
  evaluator.warm_up();
  const std::vector batches = {noise({1, 4}), noise({2, 4}), noise({4, 4})};
  const std::int64_t before = compilation_count();
  for (const Tensor& batch : batches) evaluator(batch);
  EXPECT_EQ(compilation_count(), before);
}

TEST(ServedFunctions, ASavedFunctionIsCheckedToo) {
  const ScratchFolder folder;
  const std::string path = folder.path("mixing.plait");
  save_function(path, {Signature([](Tensor x) { return softmax(x, 0); }, zeros({8, 4}))});
  const SavedFunction saved(path);
  EXPECT_REFUSED(Evaluator(saved, saved.variables(), std::vector{zeros({1, 4})}, {.batch_sizes = {8}}), "mixes rows");
}

TEST(HostCalls, AreRefusedWhileTracing) {
  const ScratchFolder folder;
  const std::string path = folder.path("array.npy");
  const Tensor rows = ones({2, 4});
  io::write_npy(path, rows);
  const ReplayBuffer<Tensor> buffer(rows, 8);
  buffer.add(rows);
  const auto dataset = data::from_tensors(rows);
  const auto pass = dataset.iterate();
  const Evaluator evaluator([](Tensor x) { return x; }, rows);
  const std::map<std::string, std::function<void()>> calls = {
      {"ReplayBuffer::sample", [&] { buffer.sample(1, 0); }},
      {"ReplayBuffer::add", [&] { buffer.add(rows); }},
      {"ReplayBuffer::contents", [&] { buffer.contents(); }},
      {"ReplayBuffer::size", [&] { buffer.size(); }},
      {"ReplayBuffer::wait_until_added", [&] { buffer.wait_until_added(1); }},
      {"iterate", [&] { dataset.iterate(); }},
      {"Iterator::next", [&] { pass.next(); }},
      {"Iterator::position", [&] { pass.position(); }},
      {"Evaluator", [&] { evaluator(rows); }},
      {"Evaluator::submit", [&] { evaluator.submit(rows); }},
      {"Evaluator::version", [&] { evaluator.version(); }},
      {"read_npy", [&] { io::read_npy(path); }},
      {"write_npy", [&] { io::write_npy(path, rows); }},
      {"read_safetensors", [&] { io::read_safetensors(path); }},
      {"write_safetensors", [&] { io::write_safetensors(path, {}); }},
      {"read_idx", [&] { io::read_idx(path); }},
  };
  for (const auto& entry : calls) {
    EXPECT_REFUSED(jit("step", [&] { entry.second(); })(), entry.first + ": step", "being traced", "eagerly");
  }
  const auto sampling = [&](Tensor total) { return std::pair(total + sum(buffer.sample(1, 0)), total); };
  EXPECT_REFUSED(scan(sampling, zeros({}), 3), "ReplayBuffer::sample", "scan");
  EXPECT_EQ(buffer.added(), 2);
  EXPECT_EQ(pass.position().index, 0);

  const auto once = jit([&](Tensor x) {
    Tensor table;
    eagerly([&] { table = io::read_npy(path); });
    return x * table;
  });
  EXPECT_TRUE(is_same(once(2.0), rows * 2));
  EXPECT_EQ(grad([&](Tensor x) { return sum(x * buffer.sample(1, 0)); })(tensor(1.0)).item<int>(), 4);
}

TEST(BadRequests, FailNoOtherInTheirBatch) {
  const Tensor table = arange(10) * 2;
  const serve::Evaluator evaluator(jit([&](Tensor ids) { return table[ids]; }), tensor({0}),
                                   {.max_batch = 5, .max_wait = std::chrono::seconds(60)});
  std::vector<std::future<serve::Result<Tensor>>> answers;
  for (const int id : {3, 999, 4, 5, 77}) answers.push_back(evaluator.submit(tensor({id})));
  EXPECT_REFUSED(answers[1].get(), "999");
  EXPECT_REFUSED(answers[4].get(), "77");
  for (const auto& [i, value] : {std::pair(0, 6), {2, 8}, {3, 10}})
    EXPECT_EQ(answers[i].get().output.item<int>(), value);
  EXPECT_EQ(evaluator.statistics().failed, 2);
}

TEST(Publishing, TakesAModelWhoseSkippedFieldsHaveChanged) {
  struct Net {
    Variable weight{tensor(2)};
    int offset = 0;
    PLAIT_FIELDS(weight);
    PLAIT_SKIP(offset);
  } net;
  const serve::Evaluator evaluator(jit([](const Net& n, Tensor x) { return x * n.weight.value() + n.offset; }), net,
                                   tensor({0}));
  net.offset = 5;
  evaluator.publish(net);
  EXPECT_EQ(evaluator(tensor({1})).output.item<int>(), 7);
}

TEST(BadFunctions, AreFoundAmongNeighboursAndWhenPublished) {
  const auto pairs = jit([](Tensor x) { return reshape(flip(reshape(x, {-1, 2}), 1), x.shape()); });
  EXPECT_REFUSED(serve::Evaluator(pairs, zeros({1})), "mixes rows");
  EXPECT_NO_THROW(serve::Evaluator(pairs, zeros({1}), {.check_function = false}));

  const nn::Dense live(2, 2, random::Generator(0));
  const auto forward = jit([&](const nn::Dense& given, Tensor x) { return live(given(x)); });
  const serve::Evaluator evaluator(forward, nn::clone(live), zeros({1, 2}));
  EXPECT_REFUSED(evaluator.publish(live), "captures the live variable");
}

}  // namespace
}  // namespace plait::serve
