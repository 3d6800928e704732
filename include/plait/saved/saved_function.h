#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "plait/io/state.h"
#include "plait/transforms/flat_function.h"

// A saved function is one file with its programs and all that they use. It needs none of the code that made it.
namespace plait {

namespace detail {

struct Closure;

/// The path of each tensor of a tree, in order. A tensor alone is "0".
template <class Tree>
std::vector<std::string> tensor_paths(const Tree& tree) {
  std::vector<std::string> paths;
  for_each_named_leaf<Tensor>(
      tree, [&](const std::string& path, const Tensor& /*leaf*/) { paths.push_back(path.empty() ? "0" : path); });
  return paths;
}

std::shared_ptr<const Closure> trace_to_save(FlatFunction function, const Tensors& examples);

}  // namespace detail

/// A function as it is traced for one list of input types, to be saved.
class Signature {
 public:
  /// Traces `function(examples...)`. The tensors in the examples stand for the inputs, and only their types count.
  /// Every other argument is fixed, as whatever the function captures is.
  template <class F, class... Examples>
  explicit Signature(const F& function, const Examples&... examples) {
    trace(function, detail::as_parameter<detail::Deduced<Examples>>(examples)...);
  }

  /// The field paths of the tensors in the arguments and in the result.
  const std::vector<std::string>& inputs() const& { return inputs_; }
  std::vector<std::string> inputs() const&& { return inputs_; }
  const std::vector<std::string>& outputs() const& { return outputs_; }
  std::vector<std::string> outputs() const&& { return outputs_; }
  const detail::Closure& closure() const { return *closure_; }

 private:
  template <class F, class... Arguments>
  void trace(const F& function, const Arguments&... arguments) {
    if constexpr (sizeof...(Arguments) == 1) {
      inputs_ = detail::tensor_paths(arguments...);
    } else {
      inputs_ = detail::tensor_paths(std::tie(arguments...));
    }
    detail::ResultTree<detail::ResultOf<F, Arguments&...>> result;
    const auto call = [&](Arguments&... each) { return result.call(function, each...); };
    const auto flat = [&](const detail::Tensors& inputs) {
      return detail::call_with_tensors(call, inputs, arguments...);
    };
    closure_ = detail::trace_to_save(flat, tensors_of(std::tie(arguments...)));
    outputs_ = detail::tensor_paths(result.get());
  }

  std::vector<std::string> inputs_, outputs_;
  std::shared_ptr<const detail::Closure> closure_;
};

/// What the parts of a function are called in its file.
struct SavedNames {
  /// Any tree converts to this.
  struct Model {
    Model() = default;
    template <class Tree>
    Model(const Tree& tree) : leaves(detail::state_leaves<const Tensor>(tree)) {}
    /// For `save_function`.
    detail::StateLeaves<const Tensor> leaves;
  };

  /// One name for each tensor, in order. They are the first signature's field paths unless given.
  std::vector<std::string> inputs, outputs;
  /// The variables and generators that this holds are saved under their paths in it. Others get numbers.
  Model model;
};

/// Writes a function with the values that its variables have at one moment, atomically and durably:
/// `save_function(path, {Signature(f, zeros({1, 4})), Signature(f, zeros({8, 4}))}, {.model = model})`.
/// Custom ops go with their bodies and derivatives, and without their native kernels.
void save_function(const std::string& path, const std::vector<Signature>& signatures, const SavedNames& names = {});

/// A compiled function from a file. It can be differentiated, mapped, nested and served like any other. Copies share
/// the variables, and any number of threads may call it at once.
class SavedFunction {
 public:
  /// The newest format version, which `save_function` writes. All earlier ones are read too.
  static constexpr int format_version = 2;

  /// The types that one of the saved programs takes and gives.
  struct Types {
    /// In the order of their names.
    std::vector<Type> inputs, outputs;
  };

  /// Reads and checks a file. Nothing in it runs until the function is called.
  explicit SavedFunction(const std::string& path);

  /// The names of the inputs and of the outputs, in order.
  const std::vector<std::string>& inputs() const;
  const std::vector<std::string>& outputs() const;
  /// The types of each saved program.
  std::vector<Types> signatures() const;
  /// The weights by name: a tree for gradients, optimizers and checkpoints.
  const std::map<std::string, Variable>& variables() const;
  /// The generators by name. They start where they were when the function was saved.
  const std::map<std::string, random::Generator>& generators() const;

  /// The outputs of the signature that has the arguments' types.
  std::vector<Tensor> operator()(const std::vector<Tensor>& arguments) const;
  /// The same with other weights, named as `variables()` are: what `serve::Evaluator` calls with those it publishes.
  std::vector<Tensor> operator()(const std::map<std::string, Variable>& weights,
                                 const std::vector<Tensor>& arguments) const;
  /// The same, with inputs and outputs by name.
  NamedTensors run(const NamedTensors& arguments) const;

  /// A function with the same variables that takes any number of rows. It pads them to the smallest saved batch that
  /// holds them, or runs the largest several times. So the first axis of every input and output must be the batch,
  /// and no row of an output may depend on another row. It tests that, and throws if one does.
  [[nodiscard]] SavedFunction for_any_batch() const;

  /// As those of `Function`.
  std::string program(const std::vector<Tensor>& arguments) const;
  std::string optimized_program(const std::vector<Tensor>& arguments) const;

 private:
  struct Shared;
  std::shared_ptr<const Shared> shared_;
};

}  // namespace plait
