#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plait/tensor/tree.h"

// ONNX import. It is a library of its own: link `plait::onnx`.
namespace plait::onnx {

/// One axis of an input or an output, as the file declares it.
struct Dimension {
  /// Nothing if each call may choose.
  std::optional<std::int64_t> size;
  /// Such as "batch", or empty.
  std::string symbol;
};

/// An input or an output, as the file declares it.
struct Port {
  /// Its name in the graph.
  std::string name;
  /// Nothing if the file leaves it out, or if it is not a tensor of one of Plait's dtypes.
  std::optional<DType> dtype;
  /// Nothing if even the rank is left out.
  std::optional<std::vector<Dimension>> shape;
  /// Whether this input gives shapes or axes. Its elements are then read on the host and select a trace.
  bool is_static = false;
};

/// "tokens: i64[batch, 128]", with "?" for what the file leaves out.
std::string to_string(const Port& port);

/// Overrules the choice of which tensors are trained. Each is a name in the file or a shell pattern, "encoder.*", and
/// must match something.
struct ImportOptions {
  /// These are trained, even if `frozen` matches them too.
  std::vector<std::string> trainable;
  /// These are not.
  std::vector<std::string> frozen;
};

/// An imported graph: a compiled function whose weights are variables. Tensors go in and come out in the file's own
/// layout. Copies share the weights and the traces, and any number of threads may call it at once.
class Model {
 public:
  /// Reads a file, and any external data in its folder. Ops that Plait lacks make calls throw, but not this.
  explicit Model(const std::string& path, const ImportOptions& options = {});

  /// What a call takes and gives, in order.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The weights, by their names in the file: a tree for gradients, optimizers and checkpoints. Filters and matrices
  /// are in Plait's layout. What the graph uses as a constant, such as a mask or an epsilon, is not trainable.
  const std::map<std::string, Variable>& variables() const;
  /// The ops that keep the model from running, in order of name.
  const std::vector<std::string>& unsupported_ops() const;

  /// The outputs for these inputs, both in the file's order. Each new set of shapes is traced and compiled.
  std::vector<Tensor> operator()(const std::vector<Tensor>& arguments) const;
  /// The same with other weights, named as `variables()` are: what `serve::Evaluator` calls with those it publishes.
  std::vector<Tensor> operator()(const std::map<std::string, Variable>& weights,
                                 const std::vector<Tensor>& arguments) const;
  /// The same, with inputs and outputs by name.
  NamedTensors run(const NamedTensors& arguments) const;

  /// As those of `Function`.
  std::string program(const std::vector<Tensor>& arguments) const;
  std::string optimized_program(const std::vector<Tensor>& arguments) const;
  std::int64_t trace_count() const;

 private:
  struct Shared;
  std::shared_ptr<const Shared> shared_;
};

/// Reads a file that holds one `TensorProto`, as the inputs and outputs of ONNX's test data do.
Tensor read_tensor(const std::string& path);

}  // namespace plait::onnx
