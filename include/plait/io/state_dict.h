#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "plait/io/state.h"
#include "plait/nn/attention.h"
#include "plait/nn/normalization.h"
#include "plait/nn/recurrent.h"

// A model's weights as PyTorch names them and lays them out. The layers' types decide both, so a struct whose fields
// are named as a module's attributes needs no more. A `std::vector` of `Lstm` or `Gru` is one stacked module.
namespace plait::io {

/// What the types of a model's layers cannot tell.
struct StateDictOptions {
  /// Where PyTorch's names differ: `{{"hidden", "classifier.0"}}`. A key is a whole name, or its start up to a dot,
  /// and the longest that matches is replaced. Each must match something.
  std::map<std::string, std::string> names;
  /// The paths of `Dense` layers that read a flattened image, each with the image's channels. PyTorch flattens
  /// channels first and Plait channels last, so the weights need another order. A layer whose size suggests that it
  /// reads a convolution's image must be listed: with 1 channel if its inputs are in the same order on both sides.
  std::map<std::string, std::int64_t> flattened;
  /// As in `LoadOptions`.
  bool allow_missing = false;
  bool allow_extra = false;
};

}  // namespace plait::io

namespace plait::detail {

/// The layers that PyTorch stores in another way, by path.
enum class TorchLayer : std::uint8_t {
  dense,
  convolution,
  transposed_convolution,
  batch_norm,
  attention,
  recurrent,
  stack
};
using TorchLayers = std::map<std::string, TorchLayer>;

template <class T, class... Bases>
concept DerivedFromAny = (std::derived_from<T, Bases> || ...);

template <class T>
inline constexpr bool is_recurrent_stack =
    std::same_as<T, std::vector<nn::Lstm>> || std::same_as<T, std::vector<nn::Gru>>;

template <class Tree>
TorchLayers torch_layers(const Tree& tree) {
  TorchLayers layers;
  if (is_recurrent_stack<Tree>) layers[""] = TorchLayer::stack;
  for_each_named_struct(tree, [&]<class Node>(const std::string& path, const Node& node) {
    if (DerivedFromAny<Node, nn::Dense>) layers[path] = TorchLayer::dense;
    if (DerivedFromAny<Node, nn::Conv1d, nn::Conv2d, nn::Conv3d>) layers[path] = TorchLayer::convolution;
    if (DerivedFromAny<Node, nn::ConvTranspose1d, nn::ConvTranspose2d, nn::ConvTranspose3d>) {
      layers[path] = TorchLayer::transposed_convolution;
    }
    if (DerivedFromAny<Node, nn::BatchNorm>) layers[path] = TorchLayer::batch_norm;
    if (DerivedFromAny<Node, nn::MultiHeadAttention>) layers[path] = TorchLayer::attention;
    if (DerivedFromAny<Node, nn::Lstm, nn::Gru>) layers[path] = TorchLayer::recurrent;
    const auto note_stacks = [&]<class... Field>(const Field&... /*fields*/) {
      const std::vector<bool> stacked{is_recurrent_stack<Field>...};
      for (std::size_t i = 0; i < stacked.size(); ++i) {
        if (!stacked[i]) continue;
        layers[text(path, path.empty() ? "" : ".", field_name(Node::plait_field_names(), i))] = TorchLayer::stack;
      }
    };
    std::apply(note_stacks, node.plait_fields());
  });
  return layers;
}

/// The tree that holds a model's weights: the model itself, unless it was read from a file.
template <class Model>
auto& weights_of(Model& model) {
  if constexpr (!HasFields<std::remove_const_t<Model>> && requires { model.variables(); }) {
    return model.variables();
  } else {
    return model;
  }
}

NamedTensors read_state_dict(const StateLeaves<const Tensor>& leaves, const TorchLayers& layers,
                             const io::StateDictOptions& options);
void write_state_dict(const StateLeaves<Tensor>& leaves, const TorchLayers& layers, const NamedTensors& entries,
                      const io::StateDictOptions& options);

}  // namespace plait::detail

namespace plait::io {

/// The variables and tensors of `model`, as the `state_dict` of the same model in PyTorch. Those of an
/// imported model are laid out as its file has them.
template <class Model>
NamedTensors state_dict(const Model& model, const StateDictOptions& options = {}) {
  const auto& tree = detail::weights_of(model);
  return detail::read_state_dict(detail::state_leaves<const Tensor>(tree), detail::torch_layers(tree), options);
}

/// Loads a PyTorch `state_dict`, as `load_state` does. Floats are converted to the model's dtypes, and a tied weight
/// may come under any of its names.
template <class Model>
void load_state_dict(Model&& model, const NamedTensors& entries, const StateDictOptions& options = {}) {
  auto& tree = detail::weights_of(model);
  detail::write_state_dict(detail::state_leaves<Tensor>(tree), detail::torch_layers(tree), entries, options);
}

}  // namespace plait::io
