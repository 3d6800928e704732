#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plait/onnx/onnx.h"

// A model as plain data. Only read.cpp sees the headers of ONNX and protobuf, which are slow to compile.
namespace plait::onnx {

using Ints = std::vector<std::int64_t>;
using Floats = std::vector<double>;
using Names = std::vector<std::string>;
using Tensors = std::vector<Tensor>;

struct Graph;
using Subgraph = std::shared_ptr<Graph>;
using Attribute = std::variant<std::int64_t, double, std::string, Ints, Floats, Names, Tensor, Subgraph>;

struct Node {
  /// With its domain in front, unless that is the standard one.
  std::string op;
  std::string name;
  int opset = 0;
  /// An empty name stands for one that is left out.
  Names inputs, outputs;
  /// Those that the file leaves out have their defaults, if the specification gives any.
  std::map<std::string, Attribute, std::less<>> attributes;
  /// The node as a serialized message, if ONNX defines its op by a function of other ops.
  std::string message;
  /// What Plait lacks for this node, even if it has the op: a dtype, say.
  std::string obstacle;
  /// Whether the steps of a `Loop` must be traced one by one.
  bool unrolled = false;
};

struct Graph {
  /// The program that wrote the file, for the main graph.
  std::string producer;
  std::vector<Port> inputs, outputs;
  NamedTensors initializers;
  /// Each comes after those whose outputs it uses.
  std::vector<Node> nodes;
};

/// The most nodes that a model may have, once its functions are expanded and its loops unrolled.
inline constexpr std::int64_t max_nodes = 1'000'000;

/// The main graph of a file, with the file's own functions expanded.
Graph read_graph(const std::string& path);

/// The function that defines a node, for inputs of these types. Its inputs and outputs line up with the node's.
Graph expand_function(const Node& node, const std::vector<std::optional<Type>>& inputs);

/// The dtype that a number of `TensorProto.DataType` stands for. Throws if Plait has none.
DType dtype_from_code(std::int64_t code);

/// Calls `visit` for each graph among the attributes of `node`.
template <class Visit>
void for_each_subgraph(const Node& node, const Visit& visit) {
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* subgraph = std::get_if<Subgraph>(&attribute)) visit(**subgraph);
  }
}

}  // namespace plait::onnx
