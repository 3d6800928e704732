// From ONNX's messages to a plain graph.

#include <onnx/defs/schema.h>
#include <onnx/inliner/inliner.h>
#include <onnx/onnx_pb.h>

#include <algorithm>

#include "onnx/files.h"
#include "onnx/graph.h"
#include "plait/tensor/host_call.h"

// Its header defines every adapter, which takes longer to compile than the rest of this library.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int target_version);
}

namespace plait::onnx {
namespace {

namespace proto = ::onnx;
using detail::text;
using proto::AttributeProto;
using proto::TensorProto;

/// Operators know their own forms from this opset on. ONNX's converter brings older files up to it.
constexpr int oldest_opset = 9;
/// How deeply subgraphs and calls of functions may nest.
constexpr int max_depth = 24;

/// In the order of `DType`.
constexpr TensorProto::DataType dtype_codes[dtype_count] = {
    TensorProto::BOOL,     TensorProto::INT8,   TensorProto::INT16,  TensorProto::INT32,  TensorProto::INT64,
    TensorProto::UINT8,    TensorProto::UINT16, TensorProto::UINT32, TensorProto::UINT64, TensorProto::FLOAT16,
    TensorProto::BFLOAT16, TensorProto::FLOAT,  TensorProto::DOUBLE};

std::optional<DType> find_dtype(std::int64_t code) {
  const auto position = std::ranges::find(dtype_codes, code) - dtype_codes;
  return position < dtype_count ? std::optional(static_cast<DType>(position)) : std::nullopt;
}

std::string name_of_code(std::int64_t code) {
  const bool named = std::in_range<int>(code) && TensorProto::DataType_IsValid(static_cast<int>(code));
  return named ? TensorProto::DataType_Name(static_cast<int>(code)) : text("data type ", code);
}

std::string domain_of(const auto& message) { return message.domain() == "ai.onnx" ? "" : message.domain(); }

template <class Message>
Message parse(const std::string& path) {
  Message message;
  if (!message.ParseFromString(read_message_file(path))) {
    fail("the file is truncated, altered, nested too deeply, or not in the ONNX format");
  }
  return message;
}

/// The low bytes of each entry, which is how the typed fields hold narrower types, 16-bit floats included.
std::string bytes_of(const auto& field, DType dtype) {
  std::string bytes;
  for (const auto& entry : field) bytes.append(reinterpret_cast<const char*>(&entry), size_of(dtype));
  return bytes;
}

std::string typed_field_bytes(const TensorProto& message, DType dtype) {
  switch (dtype) {
    case f32: return bytes_of(message.float_data(), dtype);
    case f64: return bytes_of(message.double_data(), dtype);
    case i64: return bytes_of(message.int64_data(), dtype);
    case u32:
    case u64: return bytes_of(message.uint64_data(), dtype);
    default: return bytes_of(message.int32_data(), dtype);
  }
}

Tensor tensor_of(const TensorProto& message, ExternalData& external) try {
  const Type type{dtype_from_code(message.data_type()), {message.dims().begin(), message.dims().end()}};
  check_shape("its shape", type.shape);
  if (message.data_location() == TensorProto::EXTERNAL) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : message.external_data()) entries[entry.key()] = entry.value();
    return external.read(entries, type);
  }
  if (message.has_raw_data()) return tensor_from_bytes(message.raw_data(), type);
  return tensor_from_bytes(typed_field_bytes(message, type.dtype), type);
} catch (const Error& error) {
  fail("tensor \"", message.name(), "\": ", error.what());
}

/// Measures a model as it would be with its functions expanded, before ONNX is asked to expand them.
class SizeCheck {
 public:
  explicit SizeCheck(const proto::ModelProto& model) {
    for (const auto& each : model.functions()) functions_[{domain_of(each), each.name(), each.overload()}] = &each;
    count(model.graph(), 0, {});
  }

 private:
  static bool has_graph(const google::protobuf::RepeatedPtrField<AttributeProto>& attributes) {
    return std::ranges::any_of(attributes, [](const auto& each) { return each.has_g() || !each.graphs().empty(); });
  }

  /// The bytes of each attribute of a call, by name.
  using Sizes = std::map<std::string, std::size_t>;

  /// The bytes that take the place of an attribute that refers to one of the enclosing call's.
  static std::size_t borrowed(const AttributeProto& attribute, const Sizes& call) {
    const auto found = call.find(attribute.ref_attr_name());
    return found == call.end() ? 0 : found->second;
  }

  void add(std::size_t bytes) {
    if (bytes_ += bytes; bytes_ > most_expanded_bytes) {
      fail("the model is too large: its functions expand to over ", most_expanded_bytes, " bytes");
    }
  }

  void count(const auto& body, int depth, const Sizes& call) {
    if (depth > max_depth) fail("subgraphs and functions are nested too deeply: the limit is ", max_depth, " levels");
    for (const proto::NodeProto& node : body.node()) {
      if (++nodes_ > max_nodes) fail("the model is too large: with functions expanded, over ", max_nodes, " nodes");
      for (const AttributeProto& attribute : node.attribute()) add(borrowed(attribute, call));
      const auto callee = functions_.find({domain_of(node), node.op_type(), node.overload()});
      if (callee != functions_.end()) {
        // Such a graph would be copied to each place that names it, which the count would miss.
        if (has_graph(node.attribute()) || has_graph(callee->second->attribute_proto())) {
          fail("the function ", node.op_type(), " takes a graph as an attribute, which is not supported");
        }
        Sizes passed;
        for (const AttributeProto& each : callee->second->attribute_proto()) {
          add(passed[each.name()] = each.ByteSizeLong());
        }
        for (const AttributeProto& each : node.attribute())
          passed[each.name()] = each.ByteSizeLong() + borrowed(each, call);
        add(callee->second->ByteSizeLong());
        count(*callee->second, depth + 1, passed);
      }
      for (const AttributeProto& attribute : node.attribute()) {
        if (attribute.has_g()) count(attribute.g(), depth + 1, call);
        for (const auto& each : attribute.graphs()) count(each, depth + 1, call);
      }
    }
  }

  std::map<Names, const proto::FunctionProto*> functions_;
  static constexpr std::size_t most_expanded_bytes = std::size_t{1} << 31;
  std::int64_t nodes_ = 0;
  std::size_t bytes_ = 0;
};

/// Writes a function's default attributes into each call that omits them, since ONNX's inliner would drop them.
void pass_defaults(auto& body, const proto::ModelProto& model) {
  for (proto::NodeProto& node : *body.mutable_node()) {
    for (AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) pass_defaults(*attribute.mutable_g(), model);
    }
    for (const proto::FunctionProto& callee : model.functions()) {
      if (callee.name() != node.op_type() || domain_of(callee) != domain_of(node) ||
          callee.overload() != node.overload())
        continue;
      for (const AttributeProto& fallback : callee.attribute_proto()) {
        const auto given = std::ranges::find(node.attribute(), fallback.name(), &AttributeProto::name);
        if (given == node.attribute().end()) {
          *node.add_attribute() = fallback;
        } else if (!given->ref_attr_name().empty()) {
          fail("a function passes its own attribute on as \"", fallback.name(), "\" of ", node.op_type(),
               ", which has a default; that is not supported");
        }
      }
    }
  }
}

class GraphReader {
 public:
  GraphReader(const proto::ModelProto& model, std::string path) : external_(std::move(path)) {
    for (const auto& each : model.opset_import())
      opsets_[domain_of(each)] = std::clamp<std::int64_t>(each.version(), 0, INT32_MAX);
  }

  int opset(const std::string& domain) const { return opsets_.contains(domain) ? opsets_.at(domain) : 0; }

  Graph read(const proto::GraphProto& message, bool is_main = true) {
    Graph graph;
    for (const TensorProto& each : message.initializer()) {
      if (find_dtype(each.data_type())) {
        graph.initializers[each.name()] = tensor_of(each, external_);
      } else {
        foreign_[each.name()] = name_of_code(each.data_type());
      }
    }
    for (const auto& each : message.sparse_initializer()) foreign_[each.values().name()] = "a sparse tensor";
    for (const auto& each : message.input()) {
      // Old exporters list the weights among the inputs.
      if (!graph.initializers.contains(each.name())) graph.inputs.push_back(read(each, is_main));
    }
    for (const auto& each : message.output()) graph.outputs.push_back(read(each, is_main));
    for (const auto& each : message.node()) graph.nodes.push_back(read(each));
    return graph;
  }

 private:
  Port read(const proto::ValueInfoProto& message, bool is_main) {
    Port port{message.name()};
    if (!message.type().has_tensor_type()) {
      if (is_main && message.type().value_case() != proto::TypeProto::VALUE_NOT_SET) {
        foreign_[port.name] = "an input or output of the model that is not a tensor";
      }
      return port;
    }
    const auto& type = message.type().tensor_type();
    port.dtype = find_dtype(type.elem_type());
    if (!port.dtype && type.elem_type() != TensorProto::UNDEFINED) foreign_[port.name] = name_of_code(type.elem_type());
    if (!type.has_shape()) return port;
    auto& shape = port.shape.emplace();
    for (const auto& axis : type.shape().dim()) {
      const bool fixed = axis.has_dim_value() && axis.dim_value() >= 0;
      shape.push_back({fixed ? std::optional(axis.dim_value()) : std::nullopt, axis.dim_param()});
    }
    return port;
  }

  Node read(const proto::NodeProto& message) {
    const std::string domain = domain_of(message);
    Node node{.op = domain.empty() ? message.op_type() : text(domain, ".", message.op_type()),
              .name = message.name(),
              .opset = opset(domain),
              .inputs = {message.input().begin(), message.input().end()},
              .outputs = {message.output().begin(), message.output().end()}};
    const proto::OpSchema* schema = proto::OpSchemaRegistry::Schema(message.op_type(), node.opset, domain);
    if (schema == nullptr) {
      if (domain.empty()) node.obstacle = text("opset ", node.opset);
      return node;
    }
    // The check refuses deprecated ops, which files still hold.
    if (!schema->Deprecated()) schema->Verify(message);

    proto::NodeProto complete;
    for (const AttributeProto& attribute : message.attribute()) add(attribute, node);
    for (const auto& [name, declared] : schema->attributes()) {
      if (node.attributes.contains(name) || !declared.default_value.has_name()) continue;
      add(*complete.add_attribute() = declared.default_value, node);
    }
    if (schema->HasFunction() || schema->HasContextDependentFunction()) {
      complete.MergeFrom(message);
      node.message = complete.SerializeAsString();
    }
    for (const Names* names : {&node.inputs, &node.outputs}) {
      for (const std::string& name : *names) {
        if (foreign_.contains(name)) node.obstacle = foreign_.at(name);
      }
    }
    return node;
  }

  void add(const AttributeProto& message, Node& node) {
    const auto require_dtype = [&](std::int64_t code) {
      if (!find_dtype(code)) node.obstacle = name_of_code(code);
      return find_dtype(code).has_value();
    };
    const std::string& name = message.name();
    Attribute& value = node.attributes[name];
    switch (message.type()) {
      case AttributeProto::INT:
        value = message.i();
        if (message.i() != 0 && (name == "to" || name.ends_with("dtype"))) require_dtype(message.i());
        break;
      case AttributeProto::FLOAT: value = static_cast<double>(message.f()); break;
      case AttributeProto::STRING: value = message.s(); break;
      case AttributeProto::INTS: value = Ints(message.ints().begin(), message.ints().end()); break;
      case AttributeProto::FLOATS: value = Floats(message.floats().begin(), message.floats().end()); break;
      case AttributeProto::STRINGS: value = Names(message.strings().begin(), message.strings().end()); break;
      case AttributeProto::GRAPH: value = std::make_shared<Graph>(read(message.g(), false)); break;
      case AttributeProto::TENSOR:
        if (require_dtype(message.t().data_type())) value = tensor_of(message.t(), external_);
        break;
      default: node.obstacle = text("the attribute ", name);
    }
  }

  ExternalData external_;
  std::map<std::string, int> opsets_;
  /// What each value is that Plait cannot hold.
  std::map<std::string, std::string> foreign_;
};

/// The newest definition of the op that `call` names.
proto::FunctionProto function_of(const proto::NodeProto& call, int opset,
                                 const std::vector<std::optional<Type>>& inputs) {
  const proto::OpSchema& schema = *proto::OpSchemaRegistry::Schema(call.op_type(), opset, domain_of(call));
  if (!schema.HasContextDependentFunction()) return *schema.GetFunction(schema.function_opset_versions().back());

  std::vector<proto::TypeProto> types(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    auto* type = types[i].mutable_tensor_type();
    type->set_elem_type(dtype_codes[static_cast<int>(inputs[i]->dtype)]);
    auto* shape = type->mutable_shape();
    for (const std::int64_t size : inputs[i]->shape) shape->add_dim()->set_dim_value(size);
  }
  proto::FunctionProto function;
  if (!schema.BuildContextDependentFunction(proto::FunctionBodyBuildContextImpl(call, types), function,
                                            schema.context_dependent_function_opset_versions().back())) {
    fail("ONNX does not define the op for these inputs and attributes");
  }
  return function;
}

}  // namespace

DType dtype_from_code(std::int64_t code) {
  if (const std::optional<DType> dtype = find_dtype(code)) return *dtype;
  fail("Plait has no dtype for ", name_of_code(code));
}

Graph read_graph(const std::string& path) {
  auto model = parse<proto::ModelProto>(path);
  if (!model.has_graph() || model.opset_import().empty()) {
    fail("the file is truncated or not an ONNX model: it lacks a graph or a list of opsets");
  }
  const SizeCheck check(model);
  if (!model.functions().empty()) {
    pass_defaults(*model.mutable_graph(), model);
    for (proto::FunctionProto& function : *model.mutable_functions()) pass_defaults(function, model);
    proto::inliner::InlineLocalFunctions(model, /*convert_version=*/true);
  }
  if (const int opset = GraphReader(model, path).opset(""); opset > 0 && opset < oldest_opset) {
    model = proto::version_conversion::ConvertVersion(model, oldest_opset);
  }
  Graph graph = GraphReader(model, path).read(model.graph());
  graph.producer = model.producer_name();
  return graph;
}

Graph expand_function(const Node& node, const std::vector<std::optional<Type>>& inputs) {
  // A model whose only node calls the definition as a function of its own, which ONNX then expands.
  proto::ModelProto model;
  proto::GraphProto& graph = *model.mutable_graph();
  proto::NodeProto& call = *graph.add_node();
  if (!call.ParseFromString(node.message)) fail("the node is nested too deeply");
  proto::FunctionProto& function = *model.add_functions() = function_of(call, node.opset, inputs);
  // The functions of other domains use the newest standard ops without saying so.
  if (std::ranges::none_of(function.opset_import(), [](const auto& each) { return domain_of(each).empty(); })) {
    function.add_opset_import()->set_version(
        proto::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second);
  }
  *model.mutable_opset_import() = function.opset_import();
  function.set_name(call.op_type());
  function.set_domain("plait");
  call.set_domain("plait");
  for (const std::string& name : node.inputs) graph.add_input()->set_name(name);
  for (const std::string& name : node.outputs) graph.add_output()->set_name(name);
  proto::inliner::InlineLocalFunctions(model);
  return GraphReader(model, "").read(model.graph());
}

Tensor read_tensor(const std::string& path) try {
  detail::refuse_while_tracing("read_tensor");
  ExternalData external(path);
  return tensor_of(parse<TensorProto>(path), external);
} catch (const std::exception& error) {
  fail("onnx: ", path, ": ", error.what());
}

}  // namespace plait::onnx
