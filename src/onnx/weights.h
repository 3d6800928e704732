#pragma once

#include <map>
#include <string>

#include "onnx/host_values.h"

namespace plait::onnx {

/// The variables of a model.
struct Weights {
  std::map<std::string, Variable> variables;
  /// The order in which each stores the file's axes, as `Value` takes it.
  std::map<std::string, Dims> layouts;
};

/// Takes out of the main graph each floating tensor that is trained, and each other floating initializer that has an
/// axis. What decides shapes stays.
Weights take_weights(Graph& graph, const HostValues& on_host, const ImportOptions& options);

}  // namespace plait::onnx
