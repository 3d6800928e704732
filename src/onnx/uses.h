#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "onnx/clues.h"

// An ONNX file does not say which of its tensors were trained. This tells them from the constants by where the graph
// uses them. The scale of a `LayerNormalization` is a weight, and the bound of a `Clip` is not. An operand of `Add` or
// `Mul` could be either, so there the neighbouring nodes and the tensor's `Clues` decide.
namespace plait::onnx {

/// An input of a node.
struct Use {
  Node* node;
  std::size_t input;
};

/// Who makes and who uses each value of a graph and of its subgraphs. The nodes must stay in place while it lives.
class Uses {
 public:
  explicit Uses(Graph& graph);

  const std::vector<Use>& of(const std::string& value) const;

  /// Whether the tensor with these clues is a weight in this use of it, or wherever the use only passes it on to.
  bool is_weight(const Use& use, const Clues& clues) const;

 private:
  void add(Graph& graph);
  const Node* producer(const std::string& value) const;
  /// Whether the node's result goes straight to a node with one of these ops.
  bool feeds(const Node& node, std::initializer_list<std::string_view> ops) const;

  bool is_bias(const Use& use, const Clues& clues) const;
  bool has_named_bias(const Node& product) const;
  bool is_layer_scale(const Node& product) const;
  bool is_weight_here(const Use& use, const Clues& clues) const;
  bool is_learned_operand(const Use& use, const Clues& clues) const;

  const Graph& main_;
  std::unordered_map<std::string, std::vector<Use>> uses_;
  std::unordered_map<std::string, const Node*> producers_;
  /// The values that depend on the elements of an input.
  std::unordered_set<std::string> varying_;
};

}  // namespace plait::onnx
