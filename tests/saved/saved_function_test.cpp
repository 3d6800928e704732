#include "expectations.h"
#include "paths.h"
#include "plait/plait.h"
#include "scratch_folder.h"

namespace plait {
namespace {

using Tensors = std::vector<Tensor>;

class Saved : public testing::Test {
 protected:
  const ScratchFolder folder;
  const std::string path = folder.path("function.plait");
  const std::string sample = source_path("tests/saved/version1.plait");
};

TEST_F(Saved, ANetworkKeepsItsBitsItsPathsAndItsGradients) {
  const random::Generator generator(1);
  const auto model = std::tuple(nn::Conv2d(2, 3, 3, generator), nn::BatchNorm(3), nn::Lstm(3, 4, generator));
  const auto predict = jit([&](Tensor x) {
    const auto& [conv, norm, lstm] = model;
    return softmax(lstm(flatten(max_pool(norm(conv(x), nn::infer), 2), 1, 2)).first);
  });
  const Tensor x = random::normal(generator, {2, 6, 6, 2});
  save_function(path, {Signature(predict, x)}, {.model = model});

  const SavedFunction loaded(path);
  EXPECT_TRUE(is_same(loaded({x})[0], predict(x)));
  const NamedTensors expected = grad(model, [&] { return sum(square(predict(x))); });
  const NamedTensors gradients = grad(loaded.variables(), [&] { return sum(square(loaded({x})[0])); });
  ASSERT_EQ(gradients.size(), expected.size());
  for (const auto& [name, gradient] : expected) EXPECT_TRUE(is_close(gradients.at(name), gradient)) << name;
  io::load(path, model, {.allow_extra = true});
}

TEST_F(Saved, AssignmentsAndRandomStreamsGoOn) {
  const Variable total(tensor(0.0));
  const random::Generator generator(7);
  const auto step = jit([&] {
    total.assign(total.value() + random::normal(generator, {}) * random::uniform(generator, {}));
    return total.value();
  });
  step();
  save_function(path, {Signature(step)});
  const SavedFunction loaded(path);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(is_same(loaded({})[0], step()));
  EXPECT_EQ(loaded.generators().at("plait.generator.0").state().draws, generator.state().draws);
}

TEST_F(Saved, TreesBecomeNamesAndPlainArgumentsAreFixed) {
  const auto function = [](const NamedTensors& pair, int factor) { return std::pair(pair.at("a") * factor, pair); };
  const NamedTensors example = {{"a", tensor(1)}, {"b", tensor(true)}};
  save_function(path, {Signature(function, example, 3)});
  const SavedFunction loaded(path);
  EXPECT_EQ(loaded.outputs(), (std::vector<std::string>{"0", "1.a", "1.b"}));
  EXPECT_TRUE(is_same(loaded.run({{"0.a", tensor(5)}, {"0.b", tensor(false)}}).at("0"), tensor(15)));
  EXPECT_REFUSED(loaded.run({{"0.a", tensor(5)}}), "\"0.b\" is missing");
  EXPECT_REFUSED(loaded.run({{"0.a", tensor(5)}, {"0.b", tensor(false)}, {"c", tensor(1)}}), "no input \"c\"");
  EXPECT_REFUSED(loaded({tensor(1.0)}), path, "saved for (i32[], bool[]), but got (f32[])");
}

TEST_F(Saved, ANativeKernelStaysBehind) {
  const auto twice = custom_op("acme.twice", [](Tensor x) {
                       return x * 2;
                     }).with_kernel([](KernelInputs, KernelOutputs) { fail("the kernel ran"); });
  save_function(path, {Signature(twice, tensor(0.0))});
  EXPECT_TRUE(is_same(SavedFunction(path)({tensor(4.0)})[0], tensor(8.0)));
}

TEST_F(Saved, ALoadedFunctionIsMappedReplicatedAndSavedAgain) {
  const SavedFunction loaded(sample);
  const auto total = jit([&](Tensor x) { return loaded({x})[1]; });
  EXPECT_TRUE(is_same(vmap(total)(ones({5, 1, 3})), full({5, 1}, 6.0)));
  EXPECT_TRUE(is_same(Replicas(cpu_devices(2)).run(total, ones({1, 3}))[1], tensor({6.0})));
  save_function(path, {Signature(loaded, Tensors{ones({4, 3})})}, {.model = loaded.variables()});
  EXPECT_TRUE(is_same(SavedFunction(path)({ones({4, 3})})[1], full({4}, 6.0)));
}

TEST_F(Saved, AProgramForOneReplicaIsRefusedOnTwo) {
  save_function(path, {Signature([](Tensor x) { return all_sum(x) / replica_count(); }, tensor(1.0))});
  const SavedFunction loaded(path);
  const auto call = jit([&](Tensor x) { return loaded({x})[0]; });
  EXPECT_TRUE(is_same(call(3.0), tensor(3.0)));
  EXPECT_REFUSED(Replicas(cpu_devices(2)).run(call, 3.0), "saved for 1, but runs on 2");
}

TEST_F(Saved, AnyBatchIsPaddedOrSplit) {
  const SavedFunction fixed(sample);
  const SavedFunction flexible = fixed.for_any_batch();
  for (const std::int64_t rows : {0, 3, 4, 9}) {
    const Tensor x = reshape(arange(3 * rows, f32), {rows, 3});
    const Tensor scale = tensor({1.0, 2.0, 3.0});
    EXPECT_TRUE(is_same(flexible({x})[1], sum(x * scale, 1))) << rows;
    EXPECT_TRUE(is_same(grad([&](Tensor y) { return sum(flexible({y})[1]); })(x), broadcast_to(scale, x.shape())));
  }
  EXPECT_REFUSED(fixed({zeros({3, 3})}), "(f32[1, 3]) or (f32[4, 3])");
  EXPECT_REFUSED(flexible({zeros({3, 2})}), "only the first axis");
  EXPECT_REFUSED(flexible({{"weight", Variable(zeros({1}))}, {"shift", Variable(zeros({2}))}}, {zeros({1, 3})}),
                 "\"weight\", a f32[3, 2]");

  save_function(path, {Signature([](Tensor x) { return sum(x); }, zeros({4}))});
  EXPECT_REFUSED(SavedFunction(path).for_any_batch()({zeros({3})}), "all inputs and outputs share it");
}

TEST_F(Saved, WhatCouldNotBeLoadedIsNotSaved) {
  const Signature one([](Tensor x) { return x; }, tensor(1));
  const Signature two([](Tensor x, Tensor y) { return x + y; }, tensor(1), tensor(2));
  EXPECT_REFUSED(save_function(path, {}), path, "at least one signature");
  EXPECT_REFUSED(save_function(path, {one, one}), "two signatures take (i32[])");
  EXPECT_REFUSED(save_function(path, {one, two}), "2 inputs, but there are names for 1");
  EXPECT_REFUSED(save_function(path, {two}, {.inputs = {"x", "x"}}), "two inputs have the name \"x\"");
  const auto opaque = kernel_op("acme.opaque", [](Tensor x) { return x; }, [](KernelInputs, KernelOutputs) {});
  EXPECT_REFUSED(save_function(path, {Signature(opaque, tensor(1))}), "acme.opaque", "a saved file");
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(Saved, AnInconsistentFileIsRefusedWithTheCause) {
  const auto load_with = [&](const std::string& key, const std::string& value) {
    io::Safetensors file = io::read_safetensors(sample);
    file.metadata[key] = value;
    io::write_safetensors(path, file.tensors, file.metadata);
    return SavedFunction(path);
  };
  EXPECT_REFUSED(load_with("plait.format", "3"), path, "format version is 3");
  EXPECT_REFUSED(load_with("plait.format", "one"), "must be a number");
  EXPECT_REFUSED(load_with("library", "evil.so"), "\"library\" is no part of the format");
  EXPECT_REFUSED(load_with("tensor.weight", "code"), "unknown kind \"code\"");
  EXPECT_REFUSED(load_with("tensor.weight", "generator"), "\"weight\"", "u64[2]");
  EXPECT_REFUSED(load_with("signature.0.variable.0", "absent"), "\"absent\", which is missing");
  EXPECT_REFUSED(load_with("signature.0.written.0", "1"), "does not fit");
  EXPECT_REFUSED(load_with("input.1", "y"), "does not fit");
  EXPECT_REFUSED(load_with("signature.1.program", "program() {\nexec\n"), "line 2", "an op");

  std::string nested;
  for (int depth = 0; depth < 100'000; ++depth) nested += "program() {\ncall name=\"f\"\n";
  EXPECT_REFUSED(load_with("signature.0.program", nested), "nested more than");
  const std::string identity = "program(%0: f32[]) {\nreturn %0\n}\n";
  const auto around = [&](const std::string& op) {
    return "program(%0: f32[]) {\n%1: f32[] = " + op + "\n" + identity + "return %1\n}\n";
  };
  EXPECT_REFUSED(load_with("signature.0.program", around("map %0")), "map is only for eager code");
  EXPECT_REFUSED(load_with("signature.0.program", around("call %0 name=\"f\" rule=3 count=1")),
                 "rules of f do not fit");
  EXPECT_REFUSED(SavedFunction(source_path("tests/nn/torch_reference.safetensors")), "no function");
}

TEST(Saving, RechecksWhatItTraces) {
  double factor = 2;
  const auto scale = jit([&](Tensor x) { return x * factor; });
  for (int call = 0; call < 100; ++call) scale(tensor(1.0));
  factor = 3;
  EXPECT_REFUSED(Signature(scale, tensor(1.0)), "has changed");
  EXPECT_REFUSED(scale.stablehlo(tensor(1.0)), "has changed");
}

TEST(AnyBatch, RefusesAFunctionThatMixesRows) {
  const ScratchFolder folder;
  save_function(folder.path("f.plait"), {Signature([](Tensor x) { return x - mean(x); }, zeros({4}))});
  EXPECT_REFUSED(SavedFunction(folder.path("f.plait")).for_any_batch(), "other rows");
}

}  // namespace
}  // namespace plait
