// Control flow, older opsets, and the attributes that ONNX's own cases leave out.

#include <plait/plait.h>

#include "expectations.h"
#include "onnx/models.h"

namespace plait::onnx {
namespace {

Tensor longs(std::initializer_list<int> values) { return tensor(values, i64); }
Tensor floats(std::initializer_list<int> values, const Shape& shape = {-1}) {
  return reshape(tensor(values, f32), shape);
}

TEST(OnnxControl, IfBranchesAtRunTime) {
  const Model model = model_of(R"(g (bool up, float[2] x) => (y) {
    y = If (up) <then_branch = t () => (a) { a = Add(x, x) }, else_branch = e () => (b) { b = Neg(x) }>
  })");
  EXPECT_TRUE(is_same(model({tensor(true), floats({1, 2})})[0], floats({2, 4})));
  EXPECT_TRUE(is_same(model({tensor(false), floats({1, 2})})[0], floats({-1, -2})));
  EXPECT_EQ(model.trace_count(), 1);
}

TEST(OnnxControl, IfOnAShapeTracesOneBranch) {
  const Model model = model_of(R"(g (x) => (y) <int64 one = {1}> {
    size = Size(x)
    single = Equal(size, one)
    y = If (single) <then_branch = t () => (a) { a = Squeeze(x) }, else_branch = e () => (b) { b = Identity(x) }>
  })");
  EXPECT_EQ(model({ones({1})})[0].shape(), Shape());
  EXPECT_EQ(model({ones({3})})[0].shape(), Shape({3}));
}

TEST(OnnxControl, CountedLoopCollectsRowsAndHasAGradient) {
  const Model model = model_of(R"(g (float x) => (y, rows) <int64 count = {3}, bool go = {1}> {
    y, rows = Loop (count, go, x) <body = b (i, c, v) => (d, w, row) { d = Identity(c) w = Mul(v, x) row = Identity(i) }>
  })");
  EXPECT_TRUE(is_same(model({tensor(2.F)})[0], tensor(16.F)));
  EXPECT_TRUE(is_same(model({tensor(2.F)})[1], longs({0, 1, 2})));
  EXPECT_EQ(grad([&](Tensor x) { return model({x})[0]; })(2.F).item<float>(), 32);
}

TEST(OnnxControl, LoopEndsOnItsConditionOrItsCount) {
  const Model model = model_of(R"(g (int64 count, float x) => (y) <float limit = {100}> {
    go = Less(x, limit)
    y = Loop (count, go, x) <body = b (i, c, v) => (d, w) { w = Add(v, v) d = Less(w, limit) }>
  })");
  EXPECT_EQ(model({tensor(50, i64), tensor(3.F)})[0].item<float>(), 192);
  EXPECT_EQ(model({tensor(2, i64), tensor(3.F)})[0].item<float>(), 12);
  EXPECT_EQ(model({tensor(2, i64), tensor(300.F)})[0].item<float>(), 300);
  EXPECT_EQ(model.trace_count(), 1);
}

TEST(OnnxControl, LoopIsUnrolledWhereShapesChange) {
  const Model growing = model_of(R"(g (x) => (y) <int64 count = {2}> {
    y = Loop (count, "", x) <body = b (i, c, v) => (c, w) { w = Concat <axis = 0> (v, x) }>
  })");
  EXPECT_TRUE(is_same(growing({floats({7})})[0], floats({7, 7, 7})));

  const Model prefixes = model_of(R"(g (x, count) => (y) <int64[1] zero = {0}> {
    y = Loop (count, "") <body = b (i, c) => (c, total) {
      end = Unsqueeze(i, zero) part = Slice(x, zero, end) total = ReduceSum <keepdims = 0> (part)
    }>
  })");
  EXPECT_TRUE(prefixes.inputs()[1].is_static);
  EXPECT_TRUE(is_same(prefixes({floats({1, 2, 3}), tensor(4, i64)})[0], floats({0, 1, 3, 6})));
  EXPECT_EQ(prefixes({floats({1, 2, 3}), tensor(0, i64)})[0].shape(), Shape({0}));
}

TEST(OnnxControl, SequencesLiveInsideAGraph) {
  const Model model = model_of(R"(g (x) => (y) <int64 front = {0}> {
    rows = SplitToSequence <keepdims = 0> (x)
    count = SequenceLength(rows)
    nothing = SequenceEmpty()
    reversed = Loop (count, "", nothing) <body = b (i, c, seq(float[2]) list) => (c, longer) {
      row = SequenceAt(rows, i) longer = SequenceInsert(list, row, front)
    }>
    shorter = SequenceErase(reversed)
    y = ConcatFromSequence <axis = 1, new_axis = 1> (shorter)
  })");
  EXPECT_TRUE(is_same(model({floats({1, 2, 3, 4, 5, 6}, {3, 2})})[0], floats({5, 3, 6, 4}, {2, 2})));
  const std::vector<Tensor> inputs{floats({1, 2, 3}), tensor(2, i64), tensor(-1, i64)};
  EXPECT_TRUE(is_same(output_of("s = SplitToSequence(a, b) y = SequenceAt(s, c)", inputs), floats({3})));
  EXPECT_REFUSED(output_of("s = SequenceConstruct(a, a) y = SequenceAt(s, b)", inputs), "SequenceAt", "position 2");
  EXPECT_REFUSED(output_of("s = SequenceConstruct(a) y = Relu(s)", inputs), "Relu", "is a sequence");
}

TEST(OnnxControl, ScanFollowsItsAxesAndDirections) {
  const Tensor sums = output_of(R"(last, y = Scan <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
      scan_input_directions = [1], scan_output_directions = [1],
      body = b (s, row) => (t, out) { t = Add(s, row) out = Identity(t) }> (a, b))",
                                {zeros({2}), floats({1, 2, 3, 4, 5, 6}, {2, 3})});
  EXPECT_TRUE(is_same(sums, floats({6, 5, 3, 15, 11, 6}, {2, 3})));
}

TEST(OnnxOpsets, OlderFormsKeepTheirMeaning) {
  const Tensor x = floats({1, 2, 3, 4}, {1, 2, 2});
  EXPECT_TRUE(is_close(output_of("y = Softmax(a)", {x}, 11), softmax(x, {1, 2})));
  EXPECT_TRUE(is_close(output_of("y = Softmax(a)", {x}, 13), softmax(x, 2)));
  EXPECT_TRUE(is_same(output_of("y = Clip <min = 2.0, max = 3.0> (a)", {x}, 9), clip(x, 2, 3)));
  EXPECT_TRUE(
      is_same(output_of("y = Slice <starts = [1], ends = [9], axes = [2]> (a)", {x}, 9), floats({2, 4}, {1, 2, 1})));
  EXPECT_TRUE(is_same(output_of("y = Pad <pads = [1, -1], value = 9.0> (a)", {floats({1, 2})}, 10), floats({9, 1})));
  EXPECT_TRUE(is_same(output_of("y, i = TopK <k = 1> (a)", {x}, 9), floats({2, 4}, {1, 2, 1})));
  EXPECT_TRUE(is_same(output_of("z, y = Split <split = [1, 2]> (a)", {floats({1, 2, 3})}, 11), floats({2, 3})));
  EXPECT_EQ(output_of("s = Squeeze <axes = [0]> (a) y = Unsqueeze <axes = [-1]> (s)", {x}, 11).shape(),
            Shape({2, 2, 1}));
  EXPECT_TRUE(is_same(output_of(R"(y = Resize <mode = "linear"> (a, b))", {floats({0, 2}), floats({2})}, 10),
                      floats({0, 1, 2, 2})));
}

TEST(OnnxOpsets, FilesBeforeNineAreConverted) {
  const Model model = model_of("g (float[2] x) => (float[4] y) { y = Upsample <scales = [2.0]> (x) }", {}, 7);
  EXPECT_TRUE(is_same(model({floats({1, 2})})[0], floats({1, 1, 2, 2})));
}

TEST(OnnxOperators, IntegersDivideTowardZero) {
  const std::vector<Tensor> operands{longs({7, -7, 7, -7}), longs({2, 2, -2, -2})};
  EXPECT_TRUE(is_same(output_of("y = Div(a, b)", operands), longs({3, -3, -3, 3})));
  EXPECT_TRUE(is_same(output_of("y = Mod <fmod = 1> (a, b)", operands), longs({1, -1, 1, -1})));
  EXPECT_TRUE(is_same(output_of("y = Mod(a, b)", operands), longs({1, 1, -1, -1})));
}

TEST(OnnxOperators, SliceClampsItsBounds) {
  const auto backward = [](std::int64_t start) {
    return output_of(R"(y = Slice(a, b, c, "", d))",
                     {floats({1, 2, 3}), tensor({start}), tensor({INT64_MIN}), longs({-1})});
  };
  EXPECT_TRUE(is_same(backward(INT64_MAX), floats({3, 2, 1})));
  EXPECT_TRUE(is_same(backward(-9), floats({1})));
}

TEST(OnnxOperators, APendingTransposeChangesNoResult) {
  const Tensor x = random::normal(random::Generator(0), {2, 3, 4, 5});
  const std::string constants =
      "one = Constant <value_int = 1> () two = Constant <value_ints = [2, 0]> () "
      "pads = Constant <value_ints = [0, 1, 2, -1, 1, 0, 0, 2]> () ";
  for (const std::string op : {"y = Softmax <axis = 1> (t)", "y = ArgMax <axis = 2, keepdims = 0> (t)",
                               "y = ReduceMax <keepdims = 0> (t, two)", "y = Gather <axis = 2> (t, one)",
                               "z, y = Split <axis = 1, num_outputs = 2> (t)", "y = Pad(t, pads)",
                               "u = Transpose(t) y = Flatten(u)", "u = Gather(t, one) y = Sub(u, t)",
                               "y = LpNormalization <axis = 3> (t)", "y = SpaceToDepth <blocksize = 1> (t)"}) {
    EXPECT_TRUE(is_close(output_of(constants + "t = Transpose <perm = [2, 0, 3, 1]> (a) " + op, {x}),
                         output_of(constants + "t = Identity(a) " + op, {permute_dims(x, {2, 0, 3, 1})})))
        << op;
  }
}

TEST(OnnxOperators, GatherKnowsReversalsFromOtherOrders) {
  const Tensor x = reshape(arange(12, f32), {2, 6});
  for (const std::vector<int>& order : {std::vector{1, 0, 3, 2, 5, 4},
                                        {3, 4, 5, 0, 1, 2},
                                        {4, 5, 2, 3, 0, 1},
                                        {5, 4, 3, 2, 1, 0},
                                        {1, 0, 3, 2, 4, 5},
                                        {-1, 4, 3, 2, 1, 0}}) {
    std::string list;
    for (const int index : order) list += detail::text(list.empty() ? "" : ", ", index);
    const Tensor found =
        output_of("i = Constant <value = int64[6] {" + list + "}> () t = Transpose(a) y = Gather(t, i)", {x});
    EXPECT_TRUE(is_same(found, take(matrix_transpose(x), tensor(order), 0))) << list;
  }
}

TEST(OnnxOperators, MishThatIsSpelledOutIsMish) {
  const Tensor x = linspace(-30, 30, 101);
  EXPECT_TRUE(is_same(output_of("s = Softplus(a) t = Tanh(s) y = Mul(t, a)", {x}), nn::mish(x)));
  EXPECT_TRUE(
      is_close(output_of("s = Softplus(a) t = Tanh(s) y = Mul(t, b)", {x, x + 1}), tanh(nn::softplus(x)) * (x + 1)));
}

TEST(OnnxOperators, RecurrenceStopsAtEachRowsLength) {
  const random::Generator seed(0);
  const Tensor x = random::normal(seed, {3, 2, 2});
  const Tensor w = random::normal(seed, {2, 8, 2}), r = random::normal(seed, {2, 8, 2});
  const std::string lstm = R"(y = LSTM <direction = "bidirectional", hidden_size = 2> (a, b, c, "", d))";
  const Tensor both = output_of(lstm, {x, w, r, tensor({3, 2})});
  const Tensor alone = output_of(lstm, {x[{slice(0, 2), slice(1)}], w, r, tensor({2})});
  EXPECT_TRUE(is_close(both[{slice(0, 2), slice(), slice(1)}], alone));
  EXPECT_TRUE(is_same(both[{2, slice(), 1}], zeros({2, 2})));
}

TEST(OnnxOperators, RefusesWhatWouldBeWrong) {
  const Tensor image = ones({1, 1, 4, 4});
  EXPECT_REFUSED(output_of("y = Transpose <perm = [0, 0, 1, 2]> (a)", {image}), "Transpose", "twice");
  EXPECT_REFUSED(output_of("y = MaxPool <kernel_shape = [2, 2], strides = [0, 1]> (a)", {image}), "MaxPool", "strides");
  EXPECT_REFUSED(output_of(R"(y = Resize <mode = "lanczos"> (a, "", b))", {image, floats({1, 1, 2, 2})}), "Resize",
                 "lanczos");
  EXPECT_REFUSED(output_of("y = Dropout(a, b, c)", {image, tensor(0.5), tensor(true)}), "Dropout", "evaluation mode");
  EXPECT_REFUSED(output_of("y = Relu(nothing)", {image}), "Relu", "\"nothing\"");
  EXPECT_REFUSED(output_of("y = Gelu(a)", {image}, 17), "Gelu with opset 17");
  EXPECT_REFUSED(output_of("y = Relu <slope = 2> (a)", {image}), "slope", "Relu");
}

}  // namespace
}  // namespace plait::onnx
