// Types that could hide a variable, and uses of a tree, each followed by what the compiler's one error must say.

#include <plait/io/checkpoints.h>
#include <plait/nn/nn.h>
#include <plait/ops/creation.h>
#include <plait/transforms/control_flow.h>
#include <plait/transforms/vmap.h>

#include <any>
#include <functional>
#include <memory>
#include <set>

using namespace plait;

template <class T>
struct With {
  nn::Dense layer;
  T field;
  PLAIT_FIELDS(layer, field);
};
struct NoList {
  int depth;
  std::vector<std::optional<nn::Dense>> layers;
};
struct HoldsAny {
  std::any anything;
};
class Handle {
  nn::Dense* layer_ = nullptr;
};
struct Small {
  nn::Dense layer;
  int listed, forgotten;
  PLAIT_FIELDS(layer, listed);
};
class Private {
 public:
  Private();

 private:
  int first_, second_;
  nn::Dense layer_;
  std::unique_ptr<nn::Dense> forgotten_;
  PLAIT_FIELDS(first_, layer_, second_);
};
struct Inherits : nn::Dense {
  Variable extra;
};
struct HidesBase : NoList {
  Variable extra;
  PLAIT_FIELDS(extra);
};
struct TwoBases : nn::Dense, nn::Mean {
  Variable extra;
  PLAIT_FIELDS(extra);
};
struct Module {
  virtual ~Module() = default;
  Variable weight;
  PLAIT_FIELDS(weight);
};
struct SkipsOwner {
  nn::Dense layer;
  std::unique_ptr<int> log;
  PLAIT_FIELDS(layer);
  PLAIT_SKIP(log);
};
struct Options {
  double rate;
};

template <class T>
const T& given();

int main() {
  const auto identity = [](const auto& tree) { return tree; };
  const auto closure = [&] { return identity(1); };
  using Hidden = With<std::function<void()>>;
  // clang-format off
  io::save("", given<With<NoList>>());                                    // could hide a variable
  io::save("", given<With<HoldsAny>>());                                  // could hide a variable
  io::save("", given<With<Handle>>());                                    // could hide a variable
  io::save("", given<With<std::weak_ptr<nn::Dense>>>());                  // could hide a variable
  io::save("", given<With<decltype(closure)>>());                         // could hide a variable
  io::save("", given<With<nn::Dense*>>());                                // no raw pointer
  io::save("", given<With<std::unique_ptr<Module>>>());                   // a derived class could hide a variable
  io::save("", given<With<std::set<std::shared_ptr<nn::Dense>>>>());      // must have unique keys
  io::save("", given<Small>());                                           // must list every field
  io::save("", given<Private>());                                         // must list every field
  io::save("", given<Inherits>());                                        // must list every field
  io::save("", given<HidesBase>());                                       // must list every field
  io::save("", given<TwoBases>());                                        // several bases in PLAIT_BASES
  io::save("", std::tie(given<nn::Dense>(), given<Options>()));           // cannot be saved or loaded
  io::save("", given<With<std::pair<nn::Adam, Options>>>());              // cannot be saved or loaded
  nn::Adam(given<Hidden>(), 0.1).update(given<Hidden>(), grad(given<Hidden>(), [] { return ones({}); }));  // PLAIT_SKIP
  jit(identity)(given<Hidden>());                                         // could hide a variable
  vmap(identity)(given<Hidden>());                                        // could hide a variable
  scan(identity, given<Hidden>(), 2);                                     // could hide a variable
  (void)nn::clone(given<Hidden>());                                       // could hide a variable
  (void)nn::clone(given<SkipsOwner>());                                   // the fields that they skip copyable
  (void)with_tensors(std::tie(given<Tensor>()), {});                      // cannot hold a reference or span
  // clang-format on
}
