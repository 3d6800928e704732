// Saves the function that the tests of saved functions and of the command line read: saved-writer PATH.
// Each version*.plait in the folder above is what this wrote when its format version was the newest.

#include <plait/plait.h>

using namespace plait;

namespace {

struct Model {
  Variable weight{tensor({{1.0, 0.0}, {0.0, 1.0}, {1.0, -1.0}})};
  Variable shift{tensor({0.5, -0.5}), Trainable::no};
  PLAIT_FIELDS(weight, shift);
};

struct Prediction {
  Tensor scores, total;
  PLAIT_FIELDS(scores, total);
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  // Neither rule is its body's derivative, so a reader that lost one gets other gradients.
  const auto cube = custom_op("acme.cube", [](Tensor x) { return x * x * x; }).with_vjp([](Tensor, Tensor, Tensor dy) {
    return 10 * dy;
  });
  const auto rounded = custom_op("acme.\"rounded\" &amp; \\N\n", [](Tensor x) {
                         return round(x);
                       }).with_jvp([](Tensor, Tensor, const std::vector<Tensor>& dx) { return dx[0]; });
  const Model model;
  const Tensor scale = tensor({1.0, 2.0, 3.0});
  const auto predict = jit("predict", [&](Tensor x) {
    check(!isnan(x), "an input is ", x);
    const auto add_column = [&](Tensor total, Tensor column) { return total + rounded(column); };
    return Prediction{cube(matmul(x, model.weight.value())) + model.shift.value(),
                      scan(add_column, zeros({x.shape(0)}), matrix_transpose(x * scale))};
  });
  save_function(argv[1], {Signature(predict, zeros({1, 3})), Signature(predict, zeros({4, 3}))},
                {.inputs = {"x"}, .model = model});
}
