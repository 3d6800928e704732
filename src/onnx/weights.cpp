#include "onnx/weights.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "onnx/uses.h"
#include "onnx/value.h"
#include "plait/io/imported.h"

namespace plait::onnx {
namespace {

/// A tensor that could be a variable.
struct Candidate {
  Tensor value;
  /// The initializer that holds it, which for a merged tensor has another name. Empty for a `Constant` node.
  std::string initializer;
};
using Candidates = std::map<std::string, Candidate>;

/// Those that a node gives become initializers like the others.
Candidates gather_candidates(Graph& graph, const HostValues& on_host) {
  Candidates found;
  const auto offer = [&](const std::string& name, const Tensor& value, const std::string& initializer) {
    if (is_floating(value.dtype()) && value.size() > 0 && !on_host.contains(name)) found[name] = {value, initializer};
  };
  for (const auto& [name, value] : graph.initializers) offer(name, value, name);
  for (const Node& node : graph.nodes) {
    if (node.outputs.size() != 1) continue;
    if (node.op == "Constant" && node.attributes.contains("value")) {
      if (const auto* value = std::get_if<Tensor>(&node.attributes.at("value"))) offer(node.outputs[0], *value, "");
    }
    // PyTorch stores equal parameters once, such as all the zero biases of a fresh model, and names the others so.
    if (node.op == "Identity" && graph.producer == "pytorch" && node.inputs.size() == 1 &&
        graph.initializers.contains(node.inputs[0]) && found.contains(node.inputs[0])) {
      offer(node.outputs[0], found.at(node.inputs[0]).value, node.inputs[0]);
    }
  }
  std::erase_if(graph.nodes,
                [&](const Node& node) { return node.outputs.size() == 1 && found.contains(node.outputs[0]); });
  for (const auto& [name, candidate] : found) graph.initializers[name] = candidate.value;
  return found;
}

/// The layout in which the first product with this weight reads it, if that is not the file's.
std::optional<Dims> layout_of(const std::vector<Use>& uses, int rank) {
  for (const auto& [node, input] : uses) {
    if (input != 1) continue;
    if ((node->op == "Conv" || node->op == "ConvTranspose") && rank > 2) return filter_layout(rank);
    if (node->op == "Gemm" && rank == 2 && node->attributes.contains("transB") &&
        std::get<std::int64_t>(node->attributes.at("transB")) != 0) {
      return Dims{1, 0};
    }
  }
  return std::nullopt;
}

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

std::optional<bool> chosen_by_user(const std::string& name, const ImportOptions& options) {
  const auto match = [&](const std::string& pattern) { return matches(pattern, name); };
  if (std::ranges::any_of(options.trainable, match)) return true;
  if (std::ranges::any_of(options.frozen, match)) return false;
  return std::nullopt;
}

void check_patterns(const ImportOptions& options, const Candidates& candidates) {
  for (const Names* patterns : {&options.trainable, &options.frozen}) {
    for (const std::string& pattern : *patterns) {
      if (std::ranges::any_of(candidates, [&](const auto& each) { return matches(pattern, each.first); })) continue;
      fail("the pattern \"", pattern,
           "\" matches no floating tensor that could be trained; * stands for any text, and ",
           "`plait inspect` lists the names");
    }
  }
}

/// ONNX Runtime's quantizer writes this beside a zero point, and multiplies by it with a plain `Mul`.
bool is_quantization_scale(const std::string& name, const Graph& graph) {
  constexpr std::string_view suffix = "_scale";
  return name.ends_with(suffix) &&
         graph.initializers.contains(name.substr(0, name.size() - suffix.size()) + "_zero_point");
}

/// Whether the tensor is a weight. An exporter may store one tensor for a fresh weight and an equal constant, such as a
/// gain and a running variance. The constant then gets a copy, which training leaves alone.
bool judge(const std::string& name, const Tensor& value, const Uses& uses, Graph& graph) {
  if (is_quantization_scale(name, graph)) return false;
  const Clues clues(name, value);
  std::vector<Use> as_constant = uses.of(name);
  if (std::erase_if(as_constant, [&](const Use& use) { return uses.is_weight(use, clues); }) == 0) return false;
  if (!clues.uniform || clues.name == Clues::Name::weight) {
    std::erase_if(as_constant, [](const Use& use) { return use.node->op != "BatchNormalization"; });
  }
  for (const auto& [node, input] : as_constant) graph.initializers[node->inputs[input] = name + " (constant)"] = value;
  return true;
}

bool is_statistic(const Use& use) { return use.node->op == "BatchNormalization" && use.input > 2; }

}  // namespace

Weights take_weights(Graph& graph, const HostValues& on_host, const ImportOptions& options) {
  const Candidates candidates = gather_candidates(graph, on_host);
  check_patterns(options, candidates);
  const Uses uses(graph);
  Weights weights;
  for (const auto& [name, candidate] : candidates) {
    const auto& [value, initializer] = candidate;
    const std::optional<bool> chosen = chosen_by_user(name, options);
    const bool trained = chosen ? *chosen : judge(name, value, uses, graph);
    const bool is_array = !initializer.empty() && value.rank() > 0;
    if (!trained && !is_array) continue;

    const std::optional<Dims> moved = layout_of(uses.of(initializer.empty() ? name : initializer), value.rank());
    const Dims& layout = weights.layouts[name] = moved.value_or(Dims::range(0, value.rank()));
    const Variable variable(Value(value).in_layout(layout), trained ? Trainable::yes : Trainable::no);
    weights.variables[name] = variable;

    const bool is_new = !is_array || initializer != name;
    const bool was_trained = !is_new && std::ranges::none_of(uses.of(name), is_statistic);
    detail::note_imported(variable, {.name = name,
                                     .is_transposed = moved.has_value(),
                                     .is_new = is_new,
                                     .changed_role = trained != was_trained,
                                     .split_from = is_new && is_array ? initializer : ""});
  }
  std::erase_if(graph.initializers, [&](const auto& entry) { return weights.variables.contains(entry.first); });
  return weights;
}

}  // namespace plait::onnx
