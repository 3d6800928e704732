#include <set>

#include "onnx/files.h"
#include "onnx/host_values.h"
#include "onnx/interpreter.h"
#include "onnx/weights.h"
#include "plait/base/stack.h"
#include "plait/onnx/onnx.h"
#include "plait/tensor/host_call.h"
#include "plait/transforms/eagerly.h"
#include "plait/transforms/jit.h"

namespace plait::onnx {
namespace {

/// The most elements of an input that selects a trace. More would be data, and each call would compile.
constexpr std::int64_t max_static_elements = 256;

/// An input that gives shapes or axes, as a part of a trace's key.
struct StaticArgument {
  Type type;
  std::string bytes;
  PLAIT_FIELDS(type, bytes);
};
using StaticArguments = std::vector<StaticArgument>;
using Variables = std::map<std::string, Variable>;

void list_unsupported(const Graph& graph, std::set<std::string>& reasons) {
  for (const Node& node : graph.nodes) {
    if (const std::string reason = why_unsupported(node); !reason.empty()) reasons.insert(reason);
    for_each_subgraph(node, [&](const Graph& subgraph) { list_unsupported(subgraph, reasons); });
  }
}

bool fits(const Port& port, const Type& type) {
  if (port.dtype.value_or(type.dtype) != type.dtype) return false;
  if (!port.shape) return true;
  if (std::ssize(*port.shape) != type.rank()) return false;
  for (int i = 0; i < type.rank(); ++i) {
    if ((*port.shape)[i].size.value_or(type.shape[i]) != type.shape[i]) return false;
  }
  return true;
}

template <class List, class Describe>
std::string joined(const List& list, const Describe& describe) {
  std::string text;
  for (const auto& each : list) text += (text.empty() ? "" : ", ") + describe(each);
  return text;
}

std::string describe(const std::vector<Port>& ports) {
  return joined(ports, [](const Port& port) { return to_string(port); });
}

}  // namespace

struct Model::Shared {
  Shared(std::string file, const ImportOptions& options)
      : path(std::move(file)),
        graph(detail::on_large_stack([&] { return read_graph(path); })),
        on_host(detail::on_large_stack([&] { return find_host_values(graph); })),
        own(take_weights(graph, on_host, options)) {
    for (Port& input : graph.inputs) input.is_static = on_host.contains(input.name);
    std::set<std::string> reasons;
    list_unsupported(graph, reasons);
    unsupported.assign(reasons.begin(), reasons.end());
  }

  /// Calls `use` with the arguments of `function`, where each static input is undefined among the tensors.
  template <class Use>
  auto with_arguments(Tensors arguments, const Use& use) const {
    if (!unsupported.empty()) {
      refuse("Plait does not support ", joined(unsupported, [](const std::string& op) { return op; }));
    }
    if (arguments.size() != graph.inputs.size()) {
      refuse("the model takes ", graph.inputs.size(), " inputs (", describe(graph.inputs), "), but got ",
             arguments.size());
    }
    StaticArguments statics;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      const Port& port = graph.inputs[i];
      if (!fits(port, arguments[i].type())) refuse("the model takes ", port, ", but got ", arguments[i].type());
      if (port.is_static) statics.push_back(as_static(port, std::exchange(arguments[i], Tensor())));
    }
    return use(arguments, statics);
  }

  StaticArgument as_static(const Port& port, const Tensor& x) const {
    const auto refuse_because = [&](const auto&... reason) {
      refuse("the shapes of ", on_host.at(port.name), " depend on the elements of \"", port.name, "\", so ", reason...);
    };
    if (x.size() > max_static_elements) {
      refuse_because("it may have at most ", max_static_elements, " of them, but is ", x.type());
    }
    if (x.array().is_traced()) refuse_because("it cannot be traced; capture it, or make it from plain arguments");
    return {x.type(), {static_cast<const char*>(host_data(x).get()), x.type().bytes()}};
  }

  Tensors trace(const Variables& weights, const Tensors& traced, const StaticArguments& statics) const try {
    if (weights.size() != own.variables.size())
      fail("the model has ", own.variables.size(), " weights, but got ", weights.size());
    Tracing tracing;
    Scope scope(tracing);
    for (const auto& [name, variable] : own.variables) {
      const auto given = weights.find(name);
      if (given == weights.end() || given->second.type() != variable.type())
        fail("the weights must have \"", name, "\", a ", variable.type());
      scope.define(name, Value(given->second.value(), own.layouts.at(name)));
    }
    Values arguments;
    auto next = statics.begin();
    for (const Tensor& x : traced) {
      arguments.push_back(x.defined() ? Value(x) : Value::known(tensor_from_bytes(next->bytes, next->type)));
      if (!x.defined()) ++next;
    }
    return plain_tensors(scope.run(graph, arguments));
  } catch (const Error& error) {
    refuse(error.what());
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("onnx: ", path, ": ", parts...);
  }

  struct Body {
    const Shared* model;
    Tensors operator()(const Tensors& traced, const StaticArguments& statics) const {
      return model->trace(model->own.variables, traced, statics);
    }
    Tensors operator()(const Variables& weights, const Tensors& traced, const StaticArguments& statics) const {
      return model->trace(weights, traced, statics);
    }
  };

  std::string path;
  Graph graph;
  HostValues on_host;
  Weights own;
  Names unsupported;
  Function<Body> function = detail::jit_pure("onnx", Body{this});
};

std::string to_string(const Port& port) {
  const auto axis = [](const Dimension& each) {
    return each.size ? std::to_string(*each.size) : each.symbol.empty() ? "?" : each.symbol;
  };
  return detail::text(port.name, ": ", port.dtype ? to_string(*port.dtype) : "?", "[",
                      port.shape ? joined(*port.shape, axis) : "...", "]");
}

Model::Model(const std::string& path, const ImportOptions& options) try {
  detail::refuse_while_tracing("Model");
  eagerly([&] { shared_ = std::make_shared<const Shared>(path, options); });
} catch (const std::exception& error) {
  fail("onnx: ", path, ": ", error.what());
}

const std::vector<Port>& Model::inputs() const { return shared_->graph.inputs; }

const std::vector<Port>& Model::outputs() const { return shared_->graph.outputs; }

const std::map<std::string, Variable>& Model::variables() const { return shared_->own.variables; }

const Names& Model::unsupported_ops() const { return shared_->unsupported; }

Tensors Model::operator()(const Tensors& arguments) const {
  return shared_->with_arguments(arguments, shared_->function);
}

Tensors Model::operator()(const Variables& weights, const Tensors& arguments) const {
  return shared_->with_arguments(arguments, [&](const auto&... all) { return shared_->function(weights, all...); });
}

NamedTensors Model::run(const NamedTensors& arguments) const {
  Tensors ordered;
  for (const Port& input : inputs()) {
    if (arguments.contains(input.name)) ordered.push_back(arguments.at(input.name));
  }
  if (ordered.size() != inputs().size() || ordered.size() != arguments.size()) {
    shared_->refuse("the model takes (", describe(inputs()), "), but got (",
                    joined(arguments, [](const auto& entry) { return entry.first; }), ")");
  }
  const Tensors results = (*this)(ordered);
  NamedTensors named;
  for (std::size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = results[i];
  return named;
}

std::string Model::program(const Tensors& arguments) const {
  return shared_->with_arguments(arguments, [&](const auto&... all) { return shared_->function.program(all...); });
}

std::string Model::optimized_program(const Tensors& arguments) const {
  return shared_->with_arguments(arguments,
                                 [&](const auto&... all) { return shared_->function.optimized_program(all...); });
}

std::int64_t Model::trace_count() const { return shared_->function.trace_count(); }

}  // namespace plait::onnx
