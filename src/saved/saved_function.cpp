#include "plait/saved/saved_function.h"

#include <algorithm>
#include <set>

#include "base/lists.h"
#include "io/file.h"
#include "io/safetensors_header.h"
#include "plait/ops/creation.h"
#include "plait/transforms/eagerly.h"
#include "saved/call.h"
#include "serve/row_probe.h"
#include "transforms/recheck_schedule.h"

namespace plait {
namespace {

using detail::Closure;
using detail::SavedContents;
using detail::Tensors;
using detail::text;
using Weights = detail::SavedCall::Weights;

/// Gathers what the signatures use, each thing once and under one name.
class Gatherer {
 public:
  explicit Gatherer(const SavedNames::Model& model) {
    for (const auto& [path, leaf] : model.leaves) {
      if (const auto* variable = std::get_if<Variable>(&leaf)) paths_.try_emplace(variable->id(), path);
      if (const auto* generator = std::get_if<random::Generator>(&leaf)) paths_.try_emplace(generator->id(), path);
    }
  }

  void add(const Closure& signature) {
    contents.signatures.push_back(signature);
    for (const Tensor& constant : signature.captures) {
      if (!constants_seen_.insert(&constant.array()).second) continue;
      contents.constants.emplace(text("plait.constant.", contents.constants.size()), constant);
    }
    for (const auto& use : signature.variables) add_state("variable", use.variable, contents.variables);
    for (const auto& use : signature.generators) add_state("generator", use.generator, contents.generators);
  }

  SavedContents contents;

 private:
  template <class State>
  void add_state(std::string_view kind, const State& state, std::map<std::string, State>& table) {
    const std::string& name = paths_.try_emplace(state.id(), text("plait.", kind, ".", table.size())).first->second;
    if (table.try_emplace(name, state).first->second.id() != state.id()) {
      fail("two weights have the name ", io::quoted_name(name));
    }
  }

  std::map<std::uint64_t, std::string> paths_;
  std::set<const detail::Array*> constants_seen_;
};

/// Padding would change the answers. It tries the smallest signature that has several rows.
void refuse_if_rows_mix(const SavedFunction& function, const std::string& path) {
  Tensors batch;
  for (const auto& [inputs, outputs] : function.signatures()) {
    const auto has_the_rows = [&](const Type& type) { return type.rank() > 0 && type.shape[0] == inputs[0].shape[0]; };
    if (inputs.empty() || !std::ranges::all_of(inputs, has_the_rows) || inputs[0].shape[0] < 2) continue;
    if (!batch.empty() && batch[0].shape(0) <= inputs[0].shape[0]) continue;
    batch = detail::each(inputs, [](const Type& type) { return zeros(type.shape, type.dtype); });
  }
  if (batch.empty()) return;
  const auto call = [&](const Tensors& inputs) { return function(inputs); };
  if (detail::probe_with_made_up_rows(detail::record_compiled(call, batch), batch) != detail::Mixing::present) return;
  fail(path,
       ": for_any_batch would pad or split the batch, but a row of the function's output changes with other rows");
}

}  // namespace

std::shared_ptr<const Closure> detail::trace_to_save(FlatFunction function, const Tensors& examples) {
  if (Trace::current() != nullptr) fail("Signature: make it outside ", Trace::current()->function());
  const CalleeRechecks callees;
  return std::make_shared<const Closure>(stage("Signature", types_of(examples), function));
}

void save_function(const std::string& path, const std::vector<Signature>& signatures, const SavedNames& names) {
  const io::Safetensors file = io::naming_file("save_function", path, [&] {
    Gatherer gatherer(names.model);
    for (const Signature& signature : signatures) gatherer.add(signature.closure());
    if (!signatures.empty()) {
      gatherer.contents.inputs = names.inputs.empty() ? signatures[0].inputs() : names.inputs;
      gatherer.contents.outputs = names.outputs.empty() ? signatures[0].outputs() : names.outputs;
    }
    return encode(gatherer.contents);
  });
  io::write_safetensors(path, file.tensors, file.metadata);
}

struct SavedFunction::Shared {
  explicit Shared(detail::SavedCall body) : call(body), compiled(detail::jit_pure("saved", std::move(body))) {}

  const detail::SavedCall call;
  const Function<detail::SavedCall> compiled;
};

SavedFunction::SavedFunction(const std::string& path) {
  io::Safetensors file = io::read_safetensors(path);
  SavedContents contents = io::naming_file("SavedFunction", path, [&] { return detail::decode(std::move(file)); });
  shared_ = std::make_shared<const Shared>(
      detail::SavedCall{path, std::make_shared<const SavedContents>(std::move(contents))});
}

const std::vector<std::string>& SavedFunction::inputs() const { return shared_->call.contents->inputs; }
const std::vector<std::string>& SavedFunction::outputs() const { return shared_->call.contents->outputs; }
const Weights& SavedFunction::variables() const { return shared_->call.contents->variables; }
const std::map<std::string, random::Generator>& SavedFunction::generators() const {
  return shared_->call.contents->generators;
}

std::vector<SavedFunction::Types> SavedFunction::signatures() const {
  return each(shared_->call.contents->signatures,
              [](const Closure& signature) { return Types{input_types(signature), output_types(signature)}; });
}

Tensors SavedFunction::operator()(const Tensors& arguments) const { return shared_->compiled(Weights(), arguments); }

Tensors SavedFunction::operator()(const Weights& weights, const Tensors& arguments) const {
  if (weights.size() != variables().size()) {
    fail(shared_->call.path, ": the function has ", variables().size(), " weights, but got ", weights.size());
  }
  return shared_->compiled(weights, arguments);
}

NamedTensors SavedFunction::run(const NamedTensors& arguments) const {
  const std::string& path = shared_->call.path;
  NamedTensors unused = arguments;
  const Tensors ordered = detail::each(inputs(), [&](const std::string& name) {
    if (unused.erase(name) == 0) fail(path, ": the input ", io::quoted_name(name), " is missing");
    return arguments.at(name);
  });
  if (!unused.empty()) fail(path, ": there is no input ", io::quoted_name(unused.begin()->first));
  NamedTensors results;
  for (const Tensor& result : (*this)(ordered)) results.emplace(outputs()[results.size()], result);
  return results;
}

SavedFunction SavedFunction::for_any_batch() const {
  eagerly([&] { refuse_if_rows_mix(*this, shared_->call.path); });
  SavedFunction flexible = *this;
  flexible.shared_ =
      std::make_shared<const Shared>(detail::SavedCall{shared_->call.path, shared_->call.contents, /*any_batch=*/true});
  return flexible;
}

std::string SavedFunction::program(const Tensors& arguments) const {
  return shared_->compiled.program(Weights(), arguments);
}

std::string SavedFunction::optimized_program(const Tensors& arguments) const {
  return shared_->compiled.optimized_program(Weights(), arguments);
}

}  // namespace plait
