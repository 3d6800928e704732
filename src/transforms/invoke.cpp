#include "transforms/invoke.h"

#include <algorithm>
#include <optional>

#include "base/immortal.h"
#include "passes/effects.h"
#include "passes/passes.h"
#include "runtime/effects.h"
#include "stablehlo/stablehlo.h"
#include "tensor/buffer.h"
#include "tensor/labelling.h"
#include "tensor/transaction.h"
#include "transforms/agreement.h"

namespace plait::detail {
namespace {

using runtime::Buffer;

/// The state behind the closure's variable or generator number `index`, whose handle is `captured`.
template <class State>
State& state_of(const Specialization& trace, const Arguments& arguments, std::size_t index,
                const CellHandle& captured) {
  const int argument = trace.cell_arguments[index];
  return (argument == Specialization::not_an_argument ? captured.cell() : *arguments.cells[argument]).state<State>();
}

void list_variables(const Specialization& trace, const Arguments& arguments, InlineVector<Transaction::Use>& uses) {
  for (const auto& [variable, written] : trace.closure.variables) {
    uses.push_back({&state_of<VariableState>(trace, arguments, uses.size(), variable), written});
  }
}

/// One of the numbers among the arguments, as `f64`.
Tensor in_full(const Arguments& arguments, std::size_t number) {
  const auto [position, value] = arguments.numbers[number];
  const TracedNumber::Ptr traced = TracedNumber::of(*arguments.tensors[position]);
  return traced ? traced->as_f64() : tensor(value, f64);
}

/// Under traces that compute as they record, the call is still one transaction on the stored values.
Tensors apply_eagerly(const Closure& closure, std::span<const Transaction::Use> uses, const ir::Operation& call,
                      Tensors operands) {
  Trace& trace = *Trace::current();
  std::vector<Ref<Buffer>> written;
  Reservation reservation(uses);
  Transaction transaction(uses);
  operands.insert(operands.end(), closure.captures.begin(), closure.captures.end());
  for (std::size_t i = 0; i < uses.size(); ++i) {
    operands.push_back(trace.read(closure.variables[i].variable).value_or(tensor_of(transaction.value(i))));
  }
  for (const auto& [generator, draws] : closure.generators) {
    operands.push_back(tensor(reservation.draw(generator.cell().state<GeneratorState>(), draws)));
  }
  Tensors results = emit_all(call, operands);
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (!uses[i].written) continue;
    const auto stored = trace.write(closure.variables[i].variable, results[closure.outputs + written.size()]);
    written.push_back(Ref<Buffer>::share(stored ? &buffer_of(*stored) : &transaction.value(i)));
  }
  transaction.commit(written);
  reservation.settle();
  results.resize(closure.outputs);
  return results;
}

using ExecutableFor = FunctionRef<const runtime::Executable&(std::span<const Device>)>;

/// Runs `executable_for(devices)` on the replicas' explicit inputs, each followed by the same `hidden` ones.
void execute(std::span<const Arguments> replicas, std::span<const Device> group, runtime::Buffers hidden,
             ExecutableFor executable_for, runtime::BufferResults results, runtime::Donor* donor) {
  InlineVector<Buffer*, 32> buffers;
  for (const Arguments& replica : replicas) {
    for (const Tensor* tensor : replica.tensors) buffers.push_back(&buffer_of(*tensor));
    std::ranges::copy(hidden, buffers.grow(hidden.size()));
  }
  const Device alone = group.empty() ? runtime::choose_device(buffers) : group.front();
  if (group.empty()) group = {&alone, 1};
  std::vector<Ref<Buffer>> copies;
  const std::size_t each = replicas.front().tensors.size() + hidden.size();
  for (std::size_t i = 0; i < group.size(); ++i)
    runtime::gather_on(group[i], {buffers.data() + i * each, each}, copies);
  executable_for(group).run(buffers, results, donor);
}

/// The same with the captures, variables and keys as the hidden inputs, and it commits the variables. It is apart so
/// that a call with none of those pays for none.
[[gnu::noinline]] void execute_with_state(const Specialization& trace, std::span<const Arguments> replicas,
                                          const Launch& launch, ExecutableFor executable_for,
                                          runtime::BufferResults results) {
  const Closure& closure = trace.closure;
  InlineVector<Buffer*, 32> hidden;
  for (const Tensor& capture : closure.captures) hidden.push_back(&buffer_of(capture));
  Tensors numbers;
  for (const auto& [capture, number] : trace.number_uses) {
    hidden[capture] = &buffer_of(numbers.emplace_back(in_full(replicas.front(), number)));
  }
  if (trace.cell_arguments.empty() && !launch.transport) {
    return execute(replicas, launch.devices, hidden, executable_for, results, nullptr);
  }

  InlineVector<Transaction::Use> uses;
  list_variables(trace, replicas.front(), uses);
  Reservation reservation(uses);
  Tensors keys;
  for (const auto& [generator, draws] : closure.generators) {
    auto& stream = state_of<GeneratorState>(trace, replicas.front(), uses.size() + keys.size(), generator);
    keys.push_back(tensor(reservation.draw(stream, draws)));
  }
  std::optional<Agreement> ranks;
  if (launch.transport) ranks.emplace(trace, launch, uses, keys);
  Transaction transaction(uses, closure.inputs + hidden.size());
  if (ranks) ranks->begin_writes();
  for (std::size_t i = 0; i < uses.size(); ++i) hidden.push_back(&transaction.value(i));
  for (const Tensor& key : keys) hidden.push_back(&buffer_of(key));
  const std::size_t each = closure.program->results().size();
  const auto written_by = [&](std::size_t replica) {
    return results.subspan(replica * each, each).subspan(closure.outputs);
  };
  const auto commit = [&] {
    transaction.commit(written_by(0));
    reservation.settle();
  };
  try {
    execute(replicas, launch.devices, hidden, executable_for, results, &transaction);
  } catch (const runtime::LateError&) {
    commit();
    throw;
  }
  commit();
  for (std::size_t replica = 1; replica < replicas.size(); ++replica) transaction.add_copies(written_by(replica));
  if (ranks) ranks->end_writes();
}

[[gnu::always_inline]] inline void run_transaction(const Specialization& trace, std::span<const Arguments> replicas,
                                                   const Launch& launch, FunctionRef<ir::ProgramPtr()> make_program,
                                                   Outputs& outputs) {
  const Closure& closure = trace.closure;
  const std::size_t each = closure.program->results().size();
  const auto executable_for = [&](std::span<const Device> devices) -> const runtime::Executable& {
    return trace.executable(devices, launch, make_program);
  };
  InlineVector<Ref<Buffer>, 4> results(each * replicas.size());
  if (closure.captures.empty() && trace.cell_arguments.empty() && !launch.transport) {
    execute(replicas, launch.devices, {}, executable_for, results, nullptr);
  } else {
    execute_with_state(trace, replicas, launch, executable_for, results);
  }
  for (std::size_t replica = 0; replica < replicas.size(); ++replica) {
    for (std::size_t i = 0; i < closure.outputs; ++i) outputs.arrays.push_back(std::move(results[replica * each + i]));
  }
}

[[gnu::cold, gnu::noinline]] void record_call(const Specialization& trace, std::span<const Arguments> replicas,
                                              const Launch& launch, FunctionRef<ir::ProgramPtr()> make_program,
                                              Outputs& outputs) {
  Lineage lineage;
  for (const Tensor* tensor : replicas.front().tensors) lineage.add(tensor->array());
  for (const Cell* cell : replicas.front().cells) lineage.add(*cell);
  runtime::run_recorded(Activity::call, lineage.label(), trace.title,
                        [&] { run_transaction(trace, replicas, launch, make_program, outputs); });
  for (const Ref<Array>& output : outputs.arrays) lineage.tag(*output);
}

/// StableHLO cannot fail, so a last result says whether the checks passed.
ir::ProgramPtr with_verdict(const ir::Program& program) {
  const ir::ProgramPtr checked = passes::checks_to_values(program, {}, false).program;
  ir::Builder builder;
  ir::Values results = builder.splice(*checked, builder.parameters(checked->parameter_types()));
  results.resize(program.results().size() + 1);
  return passes::remove_dead_code(*builder.finish(std::move(results)));
}

/// A module has one parameter for each tensor, so a number that was passed for one is no more than that `f32`.
ir::ProgramPtr with_rounded_numbers(const Specialization& trace, const Arguments& arguments) {
  ir::ProgramPtr program = trace.program();
  if (trace.number_uses.empty()) return program;
  ir::Builder builder;
  ir::Values inputs = builder.parameters(program->parameter_types());
  for (const auto& [capture, number] : trace.number_uses) {
    inputs[trace.closure.inputs + capture] = builder.add(ir::convert(f64), {inputs[arguments.numbers[number].tensor]});
  }
  return builder.finish(builder.splice(*program, inputs));
}

}  // namespace

void run_on_devices(const Specialization& trace, std::span<const Arguments> replicas, const Launch& launch,
                    FunctionRef<ir::ProgramPtr()> make_program, Outputs& outputs) {
  const RecheckSchedule::Timer timer(trace.rechecks);
  if (is_profiling()) return record_call(trace, replicas, launch, make_program, outputs);
  run_transaction(trace, replicas, launch, make_program, outputs);
}

Tensors apply_in_trace(const Specialization& trace, const Arguments& arguments, const ir::Operation& call,
                       Tensors inputs) {
  const RecheckSchedule::Timer timer(trace.rechecks);
  // The trace's own handles are none of the caller's captures: `find` has passed on the real ones.
  const CaptureWatch::Scope unwatched(nullptr);
  Closure closure = trace.closure_for(arguments);
  for (const auto& [capture, number] : trace.number_uses) closure.captures[capture] = in_full(arguments, number);
  if (!is_staging()) {
    InlineVector<Transaction::Use> uses;
    list_variables(trace, arguments, uses);
    return apply_eagerly(closure, uses, call, std::move(inputs));
  }
  for (const auto& [id, captured] : trace.captured_cells) Staging::note_reached(*captured.cell);
  const Tensors hidden = closure.hidden_inputs();
  inputs.insert(inputs.end(), hidden.begin(), hidden.end());
  return closure.commit(emit_all(call, inputs));
}

void TraceCache::call(const Arguments& arguments, Body body, Outputs& outputs) {
  auto trace = find(arguments, body);
  if (Trace::current() == nullptr) {
    static const Launch& where_the_data_is = immortal<Launch>();
    run_on_devices(*trace, {&arguments, 1}, where_the_data_is, [&] { return trace->program(); }, outputs);
  } else {
    Tensors inputs;
    for (const Tensor* tensor : arguments.tensors) inputs.push_back(*tensor);
    for (const Tensor& output : apply_in_trace(*trace, arguments, trace->call, std::move(inputs))) {
      outputs.arrays.push_back(Ref<Array>::share(&output.array()));
    }
  }
  hand_over_skeleton(std::move(trace), outputs);
}

std::string program_text(const Specialization& specialization) { return to_string(*specialization.program()); }

std::string stablehlo_text(const Specialization& specialization, const Arguments& arguments) {
  const Closure closure = specialization.closure_for(arguments);
  stablehlo::Target target{.precision = specialization.precision};
  std::size_t parameter = closure.inputs;
  for (const Tensor& capture : closure.captures) target.fixed[parameter++] = host_data(capture);
  for (const auto& [variable, written] : closure.variables) {
    if (!written) target.fixed[parameter] = host_data(variable.value());
    ++parameter;
  }
  const ir::ProgramPtr program = with_rounded_numbers(specialization, arguments);
  return stablehlo::to_module(program->effects().checks ? *with_verdict(*program) : *program, target);
}

std::string optimized_text(const Specialization& specialization, const Arguments& arguments) {
  InlineVector<Buffer*> buffers;
  for (const Tensor* tensor : arguments.tensors) buffers.push_back(&computed_buffer("optimized_program", *tensor));
  const Device device = runtime::choose_device(buffers);
  return specialization.executable({&device, 1}, {}, [&] { return specialization.program(); }).describe();
}

}  // namespace plait::detail
