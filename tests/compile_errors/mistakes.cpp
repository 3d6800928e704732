// Mistakes, each followed by what the compiler's one error must say. check.py compiles them one at a time.

#include <plait/plait.h>

using namespace plait;

struct Unlisted {
  Tensor weight;
  int forgotten;
  PLAIT_FIELDS(weight);
};

int main() {
  const Tensor x = ones({2});
  const auto twice = jit([](Tensor y) { return y * 2; });
  const auto identity = [](Tensor y) { return y; };
  // clang-format off
  twice("text");                                           // do not convert to the parameters of the compiled function
  twice(x, x);                                             // do not convert to the parameters of the compiled function
  Replicas(cpu_devices(2)).run(twice, "text");             // do not convert to the parameters of the replicated function
  jit([](const Tensor* y) { return *y; })(&x);             // pass what a pointer points to
  jit([](Unlisted y) { return y.weight; })(Unlisted{x});   // must list every field in PLAIT_FIELDS
  custom_op("acme.op", [](auto y) { return y; });          // must declare the types of its parameters
  cond(x, identity, [](Tensor) { return 1; }, x);          // the branches of cond must return the same type
  grad([](Tensor y) { return std::pair(y, y); })(x);       // grad needs a function that returns one Tensor
  mean(x, 1.5);  // Axes
  sum(x, 1.5);  // sum(const plait::Tensor&, double)
  x.item<std::string>();                                   // no matching function
  x[1] = x;                                                // deleted function
  x[1] += x;                                               // plait::Tensor&
  Variable(x).value() = x;                                 // deleted function
  (x + 1).shape()[0] = 3;                                  // required as left operand of assignment
  (x + 1).shape().begin();                                 // deleted function
  x.to(Device());                                          // ignoring return value
  jit([](int) {})(2.7);                                    // would lose its fraction
  jit([](std::optional<int>) {})(2.7);                     // would lose its fraction
  jit([](std::pair<int, bool>) {})(std::pair(1, 0.5));     // would lose its fraction
  jit([](bool) {})("false");                               // would become true
  // clang-format on
}
