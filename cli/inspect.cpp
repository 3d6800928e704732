#include <iostream>

#include "base/lists.h"
#include "graphviz.h"
#include "model.h"
#include "stablehlo/stablehlo.h"
#include "tensor/staging.h"

namespace plait::cli {
namespace {

using detail::text;

Request request;
bool traced = false, optimized = false, as_stablehlo = false, graphviz = false;

void print_ports(std::string_view title, const std::vector<Model::Port>& ports) {
  std::cout << title << '\n';
  for (const auto& [name, type, is_static] : ports) {
    std::cout << one_line(text("  ", name, ": ", type, is_static ? " (gives shapes or axes)" : "")) << '\n';
  }
}

void print_summary(const Model& model) {
  print_ports("inputs", model.inputs);
  print_ports("outputs", model.outputs);
  std::int64_t elements = 0, trainable = 0;
  std::size_t bytes = 0;
  std::vector<Model::Port> weights;
  for (const auto& [name, variable] : model.variables) {
    elements += variable.type().size();
    if (variable.trainable()) trainable += variable.type().size();
    bytes += variable.type().bytes();
    weights.push_back({name, text(variable.type(), variable.trainable() ? "" : " (not trainable)")});
  }
  print_ports(text("parameters: ", elements, " (", bytes, " bytes)"), weights);
  std::cout << "trainable parameters: " << trainable << '\n';
  std::cout << "unsupported ops" << (model.unsupported_ops.empty() ? ": none\n" : "\n");
  for (const std::string& op : model.unsupported_ops) std::cout << "  " << one_line(op) << '\n';
}

/// The model as one program, whose first parameters are the inputs that are not static.
detail::Closure trace(const Model& model, const Tensors& arguments) {
  const detail::Mask dynamic = detail::each(model.inputs, [](const Model::Port& port) { return !port.is_static; });
  return detail::stage("inspect", detail::types_of(detail::marked(arguments, dynamic)), [&](const Tensors& inputs) {
    Tensors all = detail::at_marks(inputs, dynamic);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (!dynamic[i]) all[i] = arguments[i];
    }
    return model.call(all);
  });
}

std::string picture_of(const Model& model, const detail::Closure& closure) {
  std::map<std::uint64_t, std::string> weight_names;
  for (const auto& [name, variable] : model.variables) weight_names[variable.id()] = name;
  std::vector<std::string> names;
  for (const Model::Port& input : model.inputs) {
    if (!input.is_static) names.push_back(input.name);
  }
  names.insert(names.end(), closure.captures.size(), "constant");
  for (const auto& use : closure.variables) names.push_back(weight_names[use.variable.id()]);
  names.insert(names.end(), closure.generators.size(), "random key");
  return to_graphviz(*closure.program, names,
                     detail::each(model.outputs, [](const Model::Port& port) { return port.name; }));
}

void inspect() {
  const int views = traced + optimized + as_stablehlo + graphviz;
  if (views > 1) fail("give only one of --program, --optimized, --stablehlo and --graphviz");
  const std::unique_ptr<Model> model = request.open();
  if (views == 0) return print_summary(*model);
  const Tensors arguments = request.prepare(*model, Request::Absent::random);
  if (optimized) std::cout << model->optimized_program(arguments);
  if (traced) std::cout << to_string(*trace(*model, arguments).program);
  if (as_stablehlo) std::cout << stablehlo::to_module(*trace(*model, arguments).program);
  if (graphviz) std::cout << picture_of(*model, trace(*model, arguments));
}

const Subcommand subcommand("inspect",
                            "Shows a model's inputs, outputs, parameters and unsupported ops, or its program",
                            request.options(Request::Absent::random,
                                            {{"--program", "Print the program as it is traced", &traced},
                                             {"--optimized", "Print the program as the device runs it", &optimized},
                                             {"--stablehlo", "Print the program as StableHLO", &as_stablehlo},
                                             {"--graphviz", "Print a picture of the program, for dot", &graphviz}}),
                            inspect);

}  // namespace
}  // namespace plait::cli
