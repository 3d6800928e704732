#include "transforms/specialization.h"

#include <algorithm>
#include <optional>

#include "ir/search.h"
#include "plait/base/stack.h"
#include "plait/transforms/replicas.h"
#include "tensor/buffer.h"
#include "tensor/labelling.h"

namespace plait::detail {
namespace {

bool has_f64(const ir::Program& program) {
  return any_instruction(program, [](const ir::Program& owner, const ir::Instruction& instruction) {
    return std::ranges::any_of(instruction.results, [&](ir::Value value) { return owner.type(value).dtype == f64; });
  });
}

}  // namespace

/// The making of one `Specialization`.
class TraceSession {
 public:
  TraceSession(Specialization& made, const Arguments& arguments, int replicas)
      : made_(made),
        arguments_(arguments),
        staging_(made.function, replicas > 0 ? std::optional(replicas) : std::nullopt) {}

  Tensor input(const Type& type) {
    Tensor stand_in = staging_.input(type);
    const auto number = std::ranges::find(arguments_.numbers, inputs_++, &Arguments::Unrounded::tensor);
    if (number == arguments_.numbers.end()) return stand_in;
    // The body captures this if it needs all of the digits.
    const Tensor in_full = tensor(0.0, f64);
    numbers_in_full_[&in_full.array()] = {in_full, number - arguments_.numbers.begin()};
    staging_.own(stand_in)->number = std::make_shared<const TracedNumber>(in_full);
    return stand_in;
  }

  Ref<Cell> stand_in(Cell& cell) {
    Ref<Cell> made = make_ref<Cell>(Ref<Cell>::share(&cell));
    stand_ins_.emplace(made.get(), made);
    return made;
  }

  void begin_body() { watching_.emplace(&made_.watch); }

  void run(Body body) {
    StandIns stand_ins{{}, *this};
    BodyResult result = [&] {
      const runtime::LabelScope label_scope({.scope = made_.title});
      return body(stand_ins);
    }();
    made_.leaves = std::move(stand_ins.leaves);
    made_.skeleton = std::move(result.skeleton);
    made_.plain_results = std::move(result.plain);
    made_.closure = staging_.finish(result.tensors);
    record_cells();
    record_numbers();
  }

 private:
  bool came_as_argument(const Cell* cell) const {
    for (; cell != nullptr; cell = cell->original()) {
      if (stand_ins_.contains(cell)) return true;
    }
    return false;
  }

  void record_cells() {
    std::unordered_map<std::uint64_t, int> first_argument;
    for (int i = 0; i < std::ssize(arguments_.cells); ++i) first_argument.try_emplace(arguments_.cells[i]->id(), i);
    const auto argument_with = [&](std::uint64_t id) {
      const auto found = first_argument.find(id);
      return found == first_argument.end() ? Specialization::not_an_argument : found->second;
    };

    for (const auto& [address, cell] : staging_.cells_reached()) {
      if (came_as_argument(address)) continue;
      const int argument = argument_with(cell->id());
      const bool is_new = made_.captured_cells.try_emplace(cell->id(), cell, argument).second;
      if (is_new && argument != Specialization::not_an_argument) ++made_.captured_arguments;
    }
    const auto record = [&](auto& handle) {
      made_.cell_arguments.push_back(argument_with(handle.id()));
      if (made_.cell_arguments.back() != Specialization::not_an_argument) handle = {};
    };
    for (auto& use : made_.closure.variables) record(use.variable);
    for (auto& use : made_.closure.generators) record(use.generator);
  }

  void record_numbers() {
    for (std::size_t i = 0; i < made_.closure.captures.size(); ++i) {
      const auto found = numbers_in_full_.find(&made_.closure.captures[i].array());
      if (found != numbers_in_full_.end()) made_.number_uses.push_back({i, found->second.second});
    }
    if (made_.number_uses.empty() && !has_f64(*made_.closure.program)) return;
    made_.number_positions.emplace();
    for (const auto& number : arguments_.numbers) made_.number_positions->push_back(number.tensor);
  }

  Specialization& made_;
  const Arguments& arguments_;
  std::optional<CaptureWatch::Scope> watching_;
  Staging staging_;
  std::unordered_map<const Cell*, Ref<Cell>> stand_ins_;
  std::size_t inputs_ = 0;
  /// Each with its position in `Arguments::numbers`.
  std::unordered_map<const Array*, std::pair<Tensor, std::size_t>> numbers_in_full_;
};

void StandIns::leaf(Tensor& tensor) {
  leaves.push_back({path, tensor.defined() ? text(tensor.type()) : "an undefined tensor"});
  if (tensor.defined()) tensor = session.input(tensor.type());
}

void StandIns::leaf(Variable& variable) {
  leaves.push_back({path, variable.defined() ? text("a variable of ", variable.type()) : "an undefined variable"});
  if (!variable.defined()) return;
  variable = Variable(session.stand_in(variable.cell()));
  // Any model of this type shares the trace, so its layers go by their paths within the argument. If the argument is
  // one layer, only the caller can name it.
  if (std::ranges::count(path, '.') > 1) note_path(variable, path.substr(path.find('.') + 1));
}

void StandIns::leaf(random::Generator& generator) {
  leaves.push_back({path, generator.defined() ? "a generator" : "an undefined generator"});
  if (generator.defined()) generator = random::Generator(session.stand_in(generator.cell()));
}

void StandIns::begin_body() { session.begin_body(); }

std::shared_ptr<const Specialization> specialize(const JitOptions& options, const std::string& function,
                                                 const Arguments& arguments, Body body, int replicas) {
  auto made = std::make_shared<Specialization>();
  made->key.assign(arguments.key.begin(), arguments.key.end());
  made->function = function;
  made->precision = options.precision;
  made->title = options.name == "jit" ? function.substr(function.find(" at ") + 4) : options.name;
  const Span span(Activity::tracing, [&] { return made->title; });
  run_on_large_stack([&] { TraceSession(*made, arguments, replicas).run(body); });
  made->call = ir::call(options.name, made->closure.program);
  made->watch.close();
  for (const Tensor& capture : made->closure.captures) {
    if (!capture.array().is_traced()) buffer_of(capture).keep_copies();
  }
  return made;
}

Specialization::~Specialization() {
  for (const Compiled* node = compiled_.load(); node != nullptr;) delete std::exchange(node, node->next);
}

bool Specialization::serves(const Arguments& arguments, int replicas) const {
  if (!std::ranges::equal(key, arguments.key) || watch.is_stale()) return false;
  if (number_positions &&
      !std::ranges::equal(*number_positions, arguments.numbers, {}, {}, &Arguments::Unrounded::tensor))
    return false;
  // Asking the caller's trace also makes the count part of that trace's key.
  if (closure.replicas && *closure.replicas != (replicas > 0 ? replicas : replica_count())) return false;
  if (captured_cells.empty()) return true;
  std::size_t in_place = 0;
  for (std::size_t i = 0; i < arguments.cells.size(); ++i) {
    const auto found = captured_cells.find(arguments.cells[i]->id());
    if (found == captured_cells.end()) continue;
    const int argument = found->second.argument;
    if (argument == not_an_argument || arguments.cells[argument]->id() != found->first) return false;
    if (std::cmp_equal(argument, i)) ++in_place;
  }
  return in_place == captured_arguments;
}

std::string Specialization::difference_from(const Specialization& earlier) const {
  if (key.front() != earlier.key.front()) return "the C++ types of the arguments changed";
  const auto [now, before] = std::ranges::mismatch(leaves, earlier.leaves);
  if (now != leaves.end() && before != earlier.leaves.end() && now->path == before->path) {
    return text("argument ", now->path, " is ", now->value, ", and was ", before->value);
  }
  if (now != leaves.end() || before != earlier.leaves.end()) return "the structure of the arguments changed";
  if (earlier.watch.is_stale())
    return "a captured tensor, variable or generator was assigned to, moved or destroyed, or a setting was changed";
  if (closure.replicas && earlier.closure.replicas && closure.replicas != earlier.closure.replicas) {
    return text("the replica count is ", *closure.replicas, ", and was ", *earlier.closure.replicas);
  }
  if (number_positions != earlier.number_positions) return "a number was passed in place of a tensor, or the reverse";
  return "a skipped field changed, or the variables or generators in the arguments alias each other, or captured ones, "
         "in another way";
}

const LeafText* Specialization::changed_number(const Specialization& earlier) const {
  if (leaves.size() != earlier.leaves.size()) return nullptr;
  const LeafText* found = nullptr;
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i] == earlier.leaves[i]) continue;
    if (leaves[i].kind == LeafText::Kind::other) return nullptr;
    if (found == nullptr || leaves[i].kind > found->kind) found = &leaves[i];
  }
  return found;
}

Closure Specialization::closure_for(const Arguments& arguments) const {
  Closure bound = closure;
  auto argument = cell_arguments.begin();
  const auto bind = [&]<class State>(State& handle) {
    if (const int i = *argument++; i != not_an_argument) handle = State(Ref<Cell>::share(arguments.cells[i]));
  };
  for (auto& use : bound.variables) bind(use.variable);
  for (auto& use : bound.generators) bind(use.generator);
  return bound;
}

ir::ProgramPtr Specialization::program() const {
  return call.native ? ir::program_of(call, closure.program->parameter_types()) : closure.program;
}

const runtime::Executable& Specialization::executable(std::span<const Device> devices, const Launch& launch,
                                                      FunctionRef<ir::ProgramPtr()> make_program) const {
  const Compiled* first = compiled_.load(std::memory_order_acquire);
  for (const Compiled* node = first; node != nullptr; node = node->next) {
    if (std::ranges::equal(node->options.devices, devices) && node->options.varying == launch.varying &&
        node->options.transport == launch.transport && node->rows == launch.rows) {
      return *node->executable;
    }
  }
  runtime::CompileOptions options{{devices.begin(), devices.end()}, launch.varying, {}, launch.transport};
  options.precision = precision;
  std::size_t parameter = closure.inputs + closure.captures.size();
  options.stable.resize(closure.program->parameters().size());
  for (std::size_t i = closure.inputs; i < parameter; ++i) options.stable[i] = true;
  for (const NumberUse& use : number_uses) options.stable[closure.inputs + use.capture] = false;
  for (const auto& use : closure.variables) {
    if (use.written) options.updates.push_back({parameter, closure.outputs + options.updates.size()});
    options.stable[parameter++] = !use.written;
  }
  auto executable = runtime::compile(make_program(), options);
  auto* added = new Compiled{std::move(options), launch.rows, std::move(executable), first};
  while (!compiled_.compare_exchange_weak(added->next, added, std::memory_order_acq_rel)) {
  }
  return *added->executable;
}

}  // namespace plait::detail
