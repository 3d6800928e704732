#include "plait/transforms/replicas.h"

#include <algorithm>
#include <array>

#include "passes/vectorize.h"
#include "runtime/transport.h"
#include "transforms/agreement.h"
#include "transforms/invoke.h"

namespace plait {
namespace detail {
namespace {

void check_alike(const GroupArguments& arguments) {
  const Arguments& first = arguments.replicas.front();
  for (std::size_t replica = 1; replica < arguments.replicas.size(); ++replica) {
    const Arguments& other = arguments.replicas[replica];
    for (std::size_t i = 0; i < std::min(first.tensors.size(), other.tensors.size()); ++i) {
      if (first.tensors[i]->type() == other.tensors[i]->type()) continue;
      fail("run: all replicas run one program, but tensor ", i, " of the arguments is ", first.tensors[i]->type(),
           " on replica 0 and ", other.tensors[i]->type(), " on replica ", replica,
           ". Pad the shards to one shape and pass a mask");
    }
    if (!std::ranges::equal(first.key, other.key) ||
        !std::ranges::equal(first.cells, other.cells, {}, &Cell::id, &Cell::id)) {
      fail("run: all replicas run one program on the same variables and generators, so only tensors may differ, but ",
           "the other arguments of replica ", replica, " are not those of replica 0");
    }
  }
}

/// The trace's program with the replica's id folded into each generator's key.
ir::ProgramPtr with_own_keys(const Specialization& trace) {
  ir::ProgramPtr program = trace.program();
  if (trace.closure.generators.empty()) return program;
  ir::Builder builder;
  ir::Values arguments = builder.parameters(program->parameter_types());
  const ir::Value id = builder.add(ir::convert(u64), {builder.add(ir::Op::replica_id)});
  // Not the golden step itself, whose multiples other transforms may add to the same key.
  const ir::Value offset = builder.add(ir::Op::mul, {id, builder.add(ir::constant(mix(golden_step), u64))});
  for (ir::Value& key : std::span(arguments).last(trace.closure.generators.size())) {
    key = builder.add(ir::Op::add, {key, offset});
  }
  return builder.finish(builder.splice(*program, arguments));
}

/// The whole group's work as one program. Throws if it would let the replicas' variables drift apart.
passes::Vectorized vectorize_checked(const Specialization& trace, const ir::Program& program,
                                     const std::vector<bool>& varying, std::int64_t count) {
  passes::Vectorized whole = passes::vectorize(program, varying, count, passes::Lanes::replicas);
  for (std::size_t i = trace.closure.outputs; i < whole.varying.size(); ++i) {
    if (!whole.varying[i]) continue;
    fail("run: ", trace.function, " assigns a value that differs between replicas to a variable of ",
         program.type(program.results()[i]), ", which has one value for the whole group. Reduce it first, with ",
         "all_sum, all_mean, all_max or broadcast_from");
  }
  return whole;
}

/// Under a trace, the group's work joins that trace with the replicas as a first axis.
void run_in_trace(const Specialization& trace, const GroupArguments& arguments, const std::vector<bool>& varying,
                  Outputs& outputs) {
  const auto count = std::ssize(arguments.replicas);
  const passes::Vectorized whole = vectorize_checked(trace, *with_own_keys(trace), varying, count);
  Tensors inputs;
  for (std::size_t i = 0; i < trace.closure.inputs; ++i) {
    Tensors rows;
    for (const Arguments& replica : arguments.replicas.first(varying[i] ? count : 0)) {
      rows.push_back(emit(ir::reshape(Shape{1} + replica.tensors[i]->shape()), {*replica.tensors[i]}));
    }
    inputs.push_back(varying[i] ? emit(ir::concatenate(0), rows) : *arguments.replicas.front().tensors[i]);
  }
  const Tensors results = apply_in_trace(trace, arguments.replicas.front(), ir::call("run", whole.program), inputs);
  for (std::int64_t replica = 0; replica < count; ++replica) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      Tensor part = results[i];
      if (whole.varying[i]) {
        const Shape shape = part.shape();
        const Dims starts = Dims::filled(shape.size(), 0).with(0, replica);
        part = emit(ir::slice(starts, shape.with(0, 1), Dims::filled(shape.size(), 1)), {part});
        part = emit(ir::reshape(shape.without({0})), {part});
      }
      outputs.arrays.push_back(Ref<Array>::share(&part.array()));
    }
  }
}

}  // namespace

void TraceCache::call(const GroupArguments& arguments, Body body, Outputs& outputs) {
  check_alike(arguments);
  const Replicas& group = arguments.group;
  const int count = group.size();
  auto trace = find(arguments.replicas.front(), body, count);
  std::vector<bool> varying = arguments.varying;
  varying.resize(trace->closure.program->parameters().size());
  if (Trace::current() != nullptr) {
    refuse_ranks_in_trace("run", group);
    run_in_trace(*trace, arguments, varying, outputs);
  } else {
    const auto make_program = [&] {
      ir::ProgramPtr program = with_own_keys(*trace);
      vectorize_checked(*trace, *program, varying, count);
      return program;
    };
    Launch launch{group.devices(), varying, group.transport()};
    for (std::size_t i = 0; launch.transport && i < arguments.varying.size(); ++i) {
      if (!varying[i]) launch.common.push_back(arguments.replicas.front().tensors[i]);
    }
    run_on_devices(*trace, arguments.replicas, launch, make_program, outputs);
  }
  hand_over_skeleton(std::move(trace), outputs);
}

}  // namespace detail

Replicas::Replicas(std::vector<Device> devices) : devices_(std::move(devices)) {
  if (devices_.empty()) fail("Replicas: a group needs at least one device");
  for (const Device& device : devices_) {
    if (std::ranges::count(devices_, device) > 1) fail("Replicas: ", device, " is listed more than once");
  }
}

Replicas::Replicas(std::vector<Device> devices, std::shared_ptr<runtime::Transport> transport)
    : Replicas(std::move(devices)) {
  if (!transport || transport->size() == 1) return;
  // Each rank updates its own copy of the variables, and only equal platforms do that to the same bits.
  detail::Hasher platforms;
  for (const Device& device : devices_) platforms.add(device.platform());
  const std::vector<std::uint64_t> all = transport->all_gather(std::array{devices_.size(), platforms.value()});
  for (int rank = 0; rank < transport->size(); ++rank) {
    const std::span other = std::span(all).subspan(std::size_t{2} * rank, 2);
    if (other[1] == platforms.value()) continue;
    fail("Replicas: every rank needs equally many devices of the same platform, but rank ", transport->rank(), " has ",
         devices_.size(), " of ", devices_.front().platform(), " and rank ", rank, " has ", other[0],
         other[0] == devices_.size() ? " of another" : "");
  }
  rank_ = transport->rank();
  rank_count_ = transport->size();
  transport_ = std::move(transport);
}

int replica_count() { return detail::Trace::current() != nullptr ? detail::Trace::current()->replica_count() : 1; }

}  // namespace plait
