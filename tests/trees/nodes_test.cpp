// Every kind of node is trained, saved and passed whole.

#include <array>
#include <chrono>
#include <deque>
#include <forward_list>
#include <functional>
#include <list>
#include <memory>
#include <set>
#include <span>
#include <unordered_map>

#include "trees/models.h"

// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): each derived struct has a list and a call of its own.
namespace plait {
namespace {

/// Expects files, `jit`, gradients and optimizers to find the layers at `paths`, by each of which `model` multiplies.
template <class Model>
void expect_whole(const Model& model, Paths paths) {
  for (std::string& path : paths) path += path.empty() ? "weight" : ".weight";
  EXPECT_EQ(variable_paths(model), paths);
  std::ranges::sort(paths);
  EXPECT_EQ(saved_paths(model), paths);

  const nn::Sgd sgd(model, 0.25);
  const auto step = jit([](const Model& m, const nn::Sgd& optimizer) {
    optimizer.update(m, grad(m, [&] { return log(m(tensor(1.0))); }));
  });
  step(model, sgd);
  for (const auto& [path, value] : io::state_of(model)) EXPECT_TRUE(is_close(value, tensor(2 - 0.25 / 2))) << path;
}

struct Containers {
  std::deque<Gain> deque = std::deque<Gain>(1);
  std::list<Gain> list = std::list<Gain>(2);
  std::forward_list<std::unique_ptr<Gain>> forward;
  std::unordered_map<std::string, std::vector<std::shared_ptr<Gain>>> table;
  Gain grid[2][1];
  std::array<std::optional<std::unique_ptr<const Gain>>, 2> maybe;
  std::variant<int, std::unique_ptr<Gain>> choice;
  std::map<int, std::pair<int, std::unique_ptr<Gain>>, std::greater<>> sorted;
  std::unique_ptr<Gain> null;
  std::set<int> plain{1, 2};
  PLAIT_FIELDS(deque, list, forward, table, grid, maybe, choice, sorted, null, plain);

  explicit Containers(const std::vector<std::string>& keys) : choice(std::make_unique<Gain>()) {
    forward.push_front(std::make_unique<Gain>());
    for (const std::string& key : keys) table[key] = {std::make_shared<Gain>()};
    maybe[1] = std::make_unique<const Gain>();
    for (const int key : {1, 2}) sorted[key].second = std::make_unique<Gain>();
  }

  Tensor operator()(Tensor x) const {
    x = deque[0](list.front()(list.back()((*forward.front())(grid[0][0](grid[1][0](x))))));
    for (const auto& entry : table) x = (*entry.second[0])(x);
    for (const auto& entry : sorted) x = (*entry.second.second)(x);
    return (**maybe[1])((*std::get<1>(choice))(x));
  }
};

TEST(Nodes, StandardContainersAndSmartPointersNest) {
  expect_whole(Containers({"b", "c", "a"}),
               {"deque.0", "list.0", "list.1", "forward.0", "table.a.0", "table.b.0", "table.c.0", "grid.0.0",
                "grid.1.0", "maybe.1", "choice", "sorted.2.1", "sorted.1.1"});
}

TEST(Nodes, TheOrderOfAHashTableSelectsNoTrace) {
  const auto f = jit([](const Containers& model) { return model.table.at("a")[0]->weight.value(); });
  const Containers first({"a", "b", "c"}), second({"c", "b", "a"});
  second.table.at("a")[0]->weight.assign(tensor(5.0));
  EXPECT_EQ(f(first).item<float>(), 2);
  EXPECT_EQ(f(second).item<float>(), 5);
  EXPECT_EQ(f.trace_count(), 1);
}

struct Borrower {
  Gain& reference;
  std::reference_wrapper<const Gain> wrapper;
  std::span<Gain> span;
  const Gain constant;
  PLAIT_FIELDS(reference, wrapper, span, constant);

  Tensor operator()(const Tensor& x) const { return reference(wrapper(span[0](span[1](constant(x))))); }
};

TEST(Nodes, ReferencesLeadToWhatTheyReferTo) {
  std::vector<Gain> gains(4);
  const detail::Cell* const before = &gains[0].weight.cell();
  expect_whole(Borrower{gains[0], gains[1], std::span(gains).last(2), Gain()},
               {"reference", "wrapper", "span.0", "span.1", "constant"});
  EXPECT_EQ(&gains[0].weight.cell(), before) << "tracing left a stand-in in the original";
}

struct Adds : Gain {
  std::unique_ptr<Gain> extra = std::make_unique<Gain>();
  PLAIT_FIELDS(extra);

  Tensor operator()(const Tensor& x) const { return (*extra)(Gain::operator()(x)); }
};
struct Inherits : Adds {};
template <class Base>
class AddsPrivately : Base {
 public:
  Tensor operator()(const Tensor& x) const { return own_(Base::operator()(x)); }

 private:
  bool flag_ = true;
  Gain own_;
  int count_ = 0;
  PLAIT_FIELDS(own_, count_, flag_);
};
struct Relists : Gain {
  Gain extra;
  PLAIT_FIELDS(extra, weight);

  Tensor operator()(const Tensor& x) const { return extra(Gain::operator()(x)); }
};

TEST(Nodes, ABaseIsPartOfItsDerivedStruct) {
  expect_whole(Adds(), {"", "extra"});
  expect_whole(Inherits(), {"", "extra"});
  expect_whole(AddsPrivately<Inherits>(), {"", "extra", "own_"});
  expect_whole(Relists(), {"extra", ""});
}

struct Module {
  virtual ~Module() = default;
  virtual Tensor operator()(const Tensor& x) const = 0;
};
struct Head {
  std::shared_ptr<Gain> head = std::make_shared<Gain>();
  PLAIT_FIELDS(head);
};
struct Several final : Module, Gain, Head {
  PLAIT_BASES(Module, Gain, Head);
  PLAIT_FIELDS();

  Tensor operator()(const Tensor& x) const override { return (*head)(Gain::operator()(x)); }
};
struct Sharable : std::enable_shared_from_this<Sharable> {
  Gain gain;
  PLAIT_FIELDS(gain);
};

TEST(Nodes, SeveralBasesAreNamed) {
  expect_whole(Several(), {"", "head"});
  EXPECT_EQ(variable_paths(std::make_unique<Several>()).size(), 2);
  EXPECT_EQ(variable_paths(std::make_shared<Sharable>()), Paths{"gain.weight"});
}

TEST(Nodes, ALayoutMayHaveVirtualBasesAndAlignedFields) {
  struct Left : virtual Head {
    alignas(64) Gain left;
    PLAIT_BASES(Head);
    PLAIT_FIELDS(left);
  };
  struct Right : virtual Head {
    PLAIT_BASES(Head);
    PLAIT_FIELDS();
  };
  struct Both : Left, Right {
    PLAIT_BASES(Left, Right);
    PLAIT_FIELDS();

    Tensor operator()(const Tensor& x) const { return left((*head)(x)); }
  };
  const Both model, copy = nn::clone(model);
  copy.head->weight.assign(tensor(5.0));
  EXPECT_EQ(variable_paths(model), (Paths{"head.weight", "left.weight"}));
  EXPECT_EQ(model(tensor(1.0)).item<float>(), 4);
  EXPECT_EQ(copy(tensor(1.0)).item<float>(), 10);
}

TEST(Nodes, AReferenceToAPolymorphicBaseIsRefused) {
  struct Base {
    virtual ~Base() = default;
    Gain first;
    PLAIT_FIELDS(first);
  };
  struct Derived : Base {
    Gain second;
    PLAIT_FIELDS(second);
  };
  const Derived derived;
  const Base& base = derived;
  EXPECT_EQ(variable_paths(derived), (Paths{"first.weight", "second.weight"}));
  EXPECT_EQ(variable_paths(Base()), Paths{"first.weight"});
  EXPECT_REFUSED(nn::Adam(base), "base of its class");
  EXPECT_REFUSED(io::state_of(std::tie(base)), "base of its class");
  EXPECT_REFUSED(jit([](const Base&) {})(derived), "base of its class");
}

TEST(Nodes, TwoVariablesWithOnePathAreRefused) {
  struct Shadows : Gain {
    Variable weight{tensor(1.0)};
    PLAIT_FIELDS(weight);
  };
  const Shadows model;
  EXPECT_REFUSED(nn::Adam(model), "two leaves", "weight");
  EXPECT_REFUSED(grad(model, [&] { return model.weight.value(); }), "two leaves", "weight");
}

struct Chain {
  Gain gain;
  std::shared_ptr<Chain> next;
  PLAIT_FIELDS(gain, next);

  Tensor operator()(const Tensor& x) const { return next ? (*next)(gain(x)) : gain(x); }
};

TEST(Nodes, ATypeMayBeRecursiveButATreeHasNoCycle) {
  const auto chain = std::make_shared<Chain>(Chain{Gain(), std::make_shared<Chain>()});
  expect_whole(*chain, {"gain", "next.gain"});
  chain->next->next = chain;
  EXPECT_REFUSED(io::state_of(chain), "cycle", "PLAIT_SKIP");
  EXPECT_REFUSED(nn::clone(chain), "cycle");
  chain->next->next = nullptr;
}

TEST(Nodes, TwoPointersToOneLayerAreTied) {
  const auto gain = std::make_shared<Gain>(3);
  const std::pair model(gain, gain);
  const NamedTensors gradients = grad(model, [&] { return (*model.first)((*model.second)(tensor(1.0))); });
  ASSERT_EQ(gradients.size(), 1);
  EXPECT_EQ(gradients.at("0.weight").item<float>(), 6);
}

TEST(Nodes, WhetherAPointerIsNullSelectsTheTrace) {
  const auto f = jit([](const std::unique_ptr<Gain>& gain, Tensor x) { return gain ? (*gain)(x) : x; });
  EXPECT_EQ(f(std::unique_ptr<Gain>(), 1.0).item<float>(), 1);
  EXPECT_EQ(f(std::make_unique<Gain>(), 1.0).item<float>(), 2);
}

TEST(Nodes, PlainValuesNeedNoList) {
  struct Sizes {
    int depth = 2;
    double rates[100] = {};
  };
  struct Options {
    std::string name;
    std::optional<double> limit;
    std::vector<Options> stages;
    Sizes sizes[2];
    ConvOptions movement;
    std::chrono::seconds patience{};
  };
  struct Model {
    Gain gain;
    Options options;
    const Sizes* sizes = nullptr;
    const char* name = "";
    Tensor (*activation)(const Tensor&) = nn::relu;
    Device device;
    PLAIT_FIELDS(gain, options, sizes, name, activation, device);
  };
  EXPECT_EQ(saved_paths(Model()), Paths{"gain.weight"});
}

TEST(Nodes, ASkippedFieldIsCopiedButNotTrainedOrSaved) {
  struct Model {
    std::unique_ptr<Gain> student = std::make_unique<Gain>();
    Gain teacher;
    std::function<Tensor(const Tensor&)> activation = [](const Tensor& x) { return x; };
    PLAIT_FIELDS(student);
    PLAIT_SKIP(teacher, activation);

    Tensor operator()(const Tensor& x) const { return activation(teacher((*student)(x))); }
  };
  expect_whole(Model(), {"student"});

  const auto f = jit([](const Model& model) { return model(tensor(1.0)); });
  const Model first, second{.teacher = Gain(5)};
  EXPECT_EQ(f(first).item<float>(), 4);
  EXPECT_EQ(f(second).item<float>(), 10);
}

TEST(Nodes, AStructMayExtendOneOfPlaitsLayers) {
  struct Listed : nn::RmsNorm {
    using RmsNorm::RmsNorm;
    std::unique_ptr<Gain> gain = std::make_unique<Gain>();
    PLAIT_FIELDS(weight, epsilon, gain);
  };
  const Listed norm(1);
  EXPECT_EQ(variable_paths(norm), (Paths{"weight", "gain.weight"}));
  EXPECT_TRUE(is_close(jit([](const Listed& m) { return (*m.gain)(m(ones({1}))); })(norm), tensor({2.0})));
}

}  // namespace
}  // namespace plait
// NOLINTEND(bugprone-derived-method-shadowing-base-method)
