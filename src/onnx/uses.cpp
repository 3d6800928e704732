#include "onnx/uses.h"

#include <algorithm>

#include "onnx/operators.h"

namespace plait::onnx {
namespace {

using Name = Clues::Name;
using Ops = std::initializer_list<std::string_view>;

bool is_one_of(const Node& node, Ops ops) { return std::ranges::find(ops, node.op) != ops.end(); }

/// What an op does with one of its inputs.
enum class Role : std::uint8_t {
  parameter,  ///< A bias, a gain, or the weights of a recurrent layer.
  matrix,     ///< A factor of a product: mostly a weight, but it may be a fixed filter or transform.
  operand,    ///< It is combined with other values.
  setting,    ///< A bound, a statistic, a mask, a quantization scale, or the like.
  passed,     ///< The result is made of this input alone.
};

Role role_of(const Use& use) {
  const Node& node = *use.node;
  const std::size_t input = use.input;
  if (is_one_of(node, {"MatMul", "Einsum"})) return Role::matrix;
  if (is_one_of(node, {"Conv", "ConvTranspose", "Gemm"})) return input < 2 ? Role::matrix : Role::parameter;
  if (is_one_of(node, {"RNN", "GRU", "LSTM"}))
    return input == 0 || input == 5 || input == 6 ? Role::operand : Role::parameter;
  if (input > 0 && (node.op.ends_with("Normalization") || node.op == "PRelu")) {
    return input > 2 && node.op == "BatchNormalization" ? Role::setting : Role::parameter;
  }
  if (node.op == "Where") return input == 0 ? Role::setting : Role::operand;
  if (node.op == "Attention") return input < 4 ? Role::operand : Role::setting;
  if (is_one_of(node, {"Add", "Concat", "Div", "Loop", "Mean", "Mul", "Scan", "Sub", "Sum"})) return Role::operand;
  if (is_one_of(node, {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Shape", "Size"})) {
    return Role::setting;
  }
  if (node.op.find('.') != std::string::npos) return Role::operand;  // Nothing is known of other domains.
  return input == 0 ? Role::passed : Role::setting;
}

/// How far a tensor is followed through nodes that pass it on.
constexpr std::size_t max_followed = 1000;

}  // namespace

Uses::Uses(Graph& graph) : main_(graph) { add(graph); }

void Uses::add(Graph& graph) {
  for (const Port& input : graph.inputs) varying_.insert(input.name);
  for (Node& node : graph.nodes) {
    const Operator* op = find_operator(node);
    bool varies = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (op != nullptr && op->type_only.contains(i)) continue;
      uses_[node.inputs[i]].push_back({&node, i});
      varies = varies || varying_.contains(node.inputs[i]);
    }
    for_each_subgraph(node, [&](Graph& subgraph) {
      add(subgraph);
      varies = true;
    });
    for (const std::string& output : node.outputs) {
      producers_[output] = &node;
      if (varies && !output.empty()) varying_.insert(output);
    }
  }
}

const std::vector<Use>& Uses::of(const std::string& value) const {
  static const auto* const none = new std::vector<Use>;
  const auto found = uses_.find(value);
  return found == uses_.end() || value.empty() ? *none : found->second;
}

const Node* Uses::producer(const std::string& value) const {
  const auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : found->second;
}

bool Uses::feeds(const Node& node, Ops ops) const {
  return !node.outputs.empty() &&
         std::ranges::any_of(of(node.outputs[0]), [&](const Use& use) { return is_one_of(*use.node, ops); });
}

bool Uses::is_weight(const Use& use, const Clues& clues) const {
  std::vector<Use> reached{use};
  for (std::size_t i = 0; i < std::min(reached.size(), max_followed); ++i) {
    const Node& node = *reached[i].node;
    if (is_weight_here(reached[i], clues)) return true;
    if (role_of(reached[i]) != Role::passed) continue;
    for (const std::string& output : node.outputs) {
      if (reached.size() < max_followed) reached.insert(reached.end(), of(output).begin(), of(output).end());
    }
  }
  return false;
}

bool Uses::is_weight_here(const Use& use, const Clues& clues) const {
  const Node& node = *use.node;
  const bool is_named_weight = clues.name == Name::weight, is_single = clues.shape.product() == 1;
  const Role role = role_of(use);
  if (role == Role::parameter) {
    // Exporters fill in the gain and bias of a norm that has none, and a 0 for the bias of a `Gemm`.
    const bool is_filler = clues.uniform && clues.name == Name::generated && node.op.ends_with("Normalization");
    return !is_filler && (!clues.shape.empty() || is_named_weight || node.op == "PRelu");
  }
  if (role == Role::setting || clues.has_huge) return false;
  if (is_bias(use, clues)) return true;
  if (clues.name == Name::constant) return false;
  const bool is_learned_matrix = is_named_weight || !(clues.is_regular || (clues.is_vector && clues.is_smooth));
  if (role == Role::matrix) return is_learned_matrix || has_named_bias(node);
  // A frozen table of positions is often named as a learned one is.
  if (clues.is_sinusoid || (clues.is_two_valued && !clues.is_vector)) return false;
  if (role == Role::operand) return is_learned_operand(use, clues);

  const bool is_embedding = node.op == "Gather" && node.inputs.size() == 2 && varying_.contains(node.inputs[1]);
  if (is_embedding && !is_single) return is_learned_matrix;
  // Nobody stores the logarithm of a constant, but a learned scale or spread is kept positive so.
  return is_one_of(node, {"Exp", "Sigmoid", "Softplus"}) && clues.name != Name::generated && !clues.is_smooth;
}

/// A vector that is added to a product with stored weights.
bool Uses::is_bias(const Use& use, const Clues& clues) const {
  if (use.node->op != "Add" || use.node->inputs.size() != 2 || !clues.is_vector) return false;
  const Node* product = producer(use.node->inputs[1 - use.input]);
  if (product == nullptr || !is_one_of(*product, {"Conv", "ConvTranspose", "Gemm", "MatMul"}) ||
      product->inputs.size() != 2 || varying_.contains(product->inputs[1])) {
    return false;
  }
  if (clues.shape.product() > 1) return true;
  const auto matrix = main_.initializers.find(product->inputs[1]);
  if (matrix == main_.initializers.end() || matrix->second.rank() < 2 || clues.shape.empty()) return false;
  return matrix->second.shape(product->op == "Conv" ? 0 : 1) == 1;
}

/// Exporters rename the matrix of a linear layer when they transpose it, but not its bias.
bool Uses::has_named_bias(const Node& product) const {
  return product.op == "MatMul" && !product.outputs.empty() &&
         std::ranges::any_of(of(product.outputs[0]), [](const Use& use) {
           return use.node->op == "Add" && use.node->inputs.size() == 2 &&
                  use.node->inputs[1 - use.input].ends_with(".bias");
         });
}

/// The product ends a residual branch, where the scale of attention would lead to a softmax.
bool Uses::is_layer_scale(const Node& product) const {
  return !product.outputs.empty() && std::ranges::any_of(of(product.outputs[0]), [&](const Use& use) {
    return use.node->op == "Add" && !feeds(*use.node, {"Softmax"});
  });
}

bool Uses::is_learned_operand(const Use& use, const Clues& clues) const {
  const Node& node = *use.node;
  const bool adds = node.op == "Add", multiplies = node.op == "Mul";
  const bool is_generated = clues.name == Name::generated;
  if (adds && feeds(node, {"Log", "Reciprocal", "Sqrt"})) return false;  // An epsilon, or the variance beside it.
  if (clues.name == Name::weight) return true;
  // The mean and spread of the inputs, but not the centres of a codebook.
  if (use.input == 1 && (node.op == "Div" || (node.op == "Sub" && (clues.is_vector || clues.name != Name::other ||
                                                                   producer(node.inputs[0]) == nullptr))))
    return false;
  // A few numbers without a name were written out in the code, as those that turn colours grey are.
  if (is_generated && !clues.uniform && clues.shape.product() <= 4) return false;
  if (!clues.uniform) return !clues.is_regular && !clues.is_smooth && !clues.is_round;

  // A fresh weight changes nothing, or starts a branch as nothing. A constant would have no reason to do either.
  const double value = *clues.uniform;
  if (clues.shape.product() == 1) return multiplies && value == 0 && !is_generated;
  // An exporter that folds a reshaped weight renames it, but most of what it names are masks and empty states.
  if (is_generated && (!clues.is_vector || !(adds || multiplies) || feeds(node, {"Softmax"}))) return false;
  return value == 0 || (multiplies && (value == 1 || is_layer_scale(node)));
}

}  // namespace plait::onnx
