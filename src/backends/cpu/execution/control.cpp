// Control flow, whose routines run the plans of their regions, and the routines that call the host's code.

#include <algorithm>
#include <cmath>

#include "backends/cpu/execution/commit.h"
#include "backends/cpu/execution/plan.h"
#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/graph/tile_batch.h"
#include "backends/cpu/memory/undo_log.h"

#include "backends/cpu/memory/block.h"
#include "base/thread_pool.h"
#include "ir/control.h"
#include "passes/aliases.h"
#include "plait/base/error.h"
#include "plait/base/inline_vector.h"
#include "plait/base/stack.h"
#include "runtime/effects.h"
#include "runtime/supervisor.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using Types = std::vector<Type>;
using Pointers = detail::InlineVector<void*, 64>;

struct Region {
  explicit Region(const ir::Program& source, std::span<const runtime::Update> updates = {})
      : program(read_before_writes(optimize(source))), plan(*program, updates, Plan::Caller::region) {}

  std::string describe() const {
    std::string text = "\n" + to_string(*program) + plan.describe();
    text.pop_back();
    std::string indented;
    for (const char letter : text) indented += letter == '\n' ? std::string("\n    ") : std::string(1, letter);
    return indented;
  }

  ir::ProgramPtr program;
  Plan plan;
};

void append(Pointers& pointers, void* const* first, std::size_t count) {
  std::copy_n(first, count, pointers.grow(count));
}

/// The body of a loop. A carry that it cannot update in place goes back and forth between its result and a second
/// buffer.
class LoopBody {
 public:
  LoopBody(const ir::Program& body, std::size_t constants, std::size_t carries)
      : constants_(constants),
        parameters_(body.parameters().size()),
        results_(body.results().size()),
        region_(body, updates(constants, carries)),
        scratch_bytes_(region_.plan.arena_bytes()) {
    for (std::size_t i = 0; i < carries; ++i) {
      carries_.push_back({body.type(body.results()[i]).bytes(), scratch_bytes_, region_.plan.is_in_place(i)});
      if (!carries_.back().in_place) scratch_bytes_ += round_to_line(carries_.back().bytes);
    }
  }

  const Region& region() const { return region_; }
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// The pointers for the first iteration, given the loop's results and operands.
  void start(Pointers& pointers, void* const* results, void* const* operands, std::byte* scratch) const {
    append(pointers, operands, parameters_);
    append(pointers, results, results_);
    pointers.push_back(scratch);
    for (std::size_t i = 0; i < carries_.size(); ++i) {
      overwrite(results[i], operands[constants_ + i], carries_[i].bytes);
      pointers[constants_ + i] = results[i];
      if (!carries_[i].in_place) pointers[parameters_ + i] = scratch + carries_[i].second_buffer;
    }
  }

  void iterate(Pointers& pointers) const {
    if (auto* supervisor = runtime::Supervisor::current()) supervisor->check();
    region_.plan.run(pointers.data());
    for (std::size_t i = 0; i < carries_.size(); ++i) std::swap(pointers[constants_ + i], pointers[parameters_ + i]);
  }

  void finish(const Pointers& pointers, void* const* results) const {
    for (std::size_t i = 0; i < carries_.size(); ++i)
      overwrite(results[i], pointers[constants_ + i], carries_[i].bytes);
  }

 private:
  struct Carry {
    std::size_t bytes, second_buffer;
    bool in_place;
  };

  static std::vector<runtime::Update> updates(std::size_t constants, std::size_t carries) {
    std::vector<runtime::Update> list;
    while (list.size() < carries) list.push_back({constants + list.size(), list.size()});
    return list;
  }

  std::size_t constants_, parameters_, results_;
  Region region_;
  std::size_t scratch_bytes_;
  std::vector<Carry> carries_;
};

/// A branch of a `cond`. Where it is given a donor's memory and cannot work in place, its result takes a detour.
class Branch {
 public:
  Branch(const ir::Program& source, const std::vector<runtime::Update>& updates)
      : parameters_(source.parameters().size()),
        results_(source.results().size()),
        region_(source, updates),
        scratch_bytes_(region_.plan.arena_bytes()) {
    for (std::size_t i = 0; i < updates.size(); ++i) {
      if (region_.plan.is_in_place(i)) continue;
      detours_.push_back({updates[i], source.type(source.results()[updates[i].result]).bytes(), scratch_bytes_});
      scratch_bytes_ += round_to_line(detours_.back().bytes);
    }
  }

  const Region& region() const { return region_; }
  std::size_t scratch_bytes() const { return scratch_bytes_; }

  void run(void* const* results, void* const* operands, std::byte* scratch, bool may_cancel) const {
    Pointers pointers;
    append(pointers, operands, parameters_);
    append(pointers, results, results_);
    pointers.push_back(scratch);
    for (const auto& [update, bytes, offset] : detours_) {
      if (results[update.result] == operands[update.parameter])
        pointers[parameters_ + update.result] = scratch + offset;
    }
    region_.plan.run(pointers.data(), may_cancel);
    for (const auto& [update, bytes, offset] : detours_)
      overwrite(results[update.result], pointers[parameters_ + update.result], bytes);
  }

 private:
  struct Detour {
    runtime::Update update;
    std::size_t bytes, offset;
  };

  std::size_t parameters_, results_;
  Region region_;
  std::size_t scratch_bytes_;
  std::vector<Detour> detours_;
};

Plan::Step cond(const ir::Operation& operation, std::size_t results) {
  std::vector<runtime::Update> updates;
  const auto donors = donors_of(operation);
  for (std::size_t i = 0; i < donors.size(); ++i) {
    if (const std::optional<std::size_t> donor = donors[i]) updates.push_back({*donor - 1, i});
  }
  const auto if_false = std::make_shared<const Branch>(*operation.regions[0], updates);
  const auto if_true = std::make_shared<const Branch>(*operation.regions[1], updates);
  return {.routine = {[=, may_cancel = can_fail(operation)](void* const* buffers, std::byte* scratch) {
                        const Branch& taken =
                            *static_cast<const std::uint8_t*>(buffers[results]) != 0 ? *if_true : *if_false;
                        taken.run(buffers, buffers + results + 1, scratch, may_cancel);
                      },
                      std::max(if_false->scratch_bytes(), if_true->scratch_bytes()),
                      if_false->region().describe() + if_true->region().describe()},
          .cycles = std::max(if_false->region().plan.cycles(), if_true->region().plan.cycles())};
}

Plan::Step while_loop(const ir::Operation& operation, std::size_t operands, std::size_t results) {
  const auto test = std::make_shared<const Region>(*operation.regions[0]);
  const auto body = std::make_shared<const LoopBody>(*operation.regions[1], operands - results, results);
  // Nobody knows how often it goes round. The plan counts once, and an undo log hears of the rest.
  const double cycles = test->plan.cycles() + body->region().plan.cycles();
  return {.routine = {[=](void* const* buffers, std::byte* scratch) {
                        Pointers pointers;
                        body->start(pointers, buffers, buffers + results, scratch);
                        std::uint8_t goes_on = 0;
                        Pointers test_pointers(operands);
                        test_pointers.push_back(&goes_on);
                        test_pointers.push_back(scratch + body->scratch_bytes());
                        for (;; body->iterate(pointers)) {
                          std::copy_n(pointers.data(), operands, test_pointers.data());
                          test->plan.run(test_pointers.data());
                          if (goes_on == 0) break;
                          UndoLog::spend(cycles);
                        }
                        body->finish(pointers, buffers);
                      },
                      body->scratch_bytes() + test->plan.arena_bytes(), test->describe() + body->region().describe()},
          .cycles = cycles};
}

Plan::Step scan(const ir::Operation& operation, std::size_t operands, std::size_t results) {
  const ir::Program& source = *operation.regions[0];
  const std::size_t constants = operation.integer(Attr::constants);
  const std::size_t carries = operation.integer(Attr::carries);
  const std::int64_t count = operation.integer(Attr::count);
  const bool reverse = operation.integer(Attr::reverse) != 0;
  std::optional<detail::SingleThreadScope> on_one_thread;
  if (is_parallel_scan(operation)) on_one_thread.emplace();
  const auto body = std::make_shared<const LoopBody>(source, constants, carries);
  on_one_thread.reset();

  // The pointers that move on by one row in each iteration, and the bytes in a row.
  std::vector<std::pair<std::size_t, std::int64_t>> rows;
  for (std::size_t i = constants + carries; i < operands; ++i)
    rows.emplace_back(i, source.type(source.parameters()[i]).bytes());
  for (std::size_t i = carries; i < results; ++i)
    rows.emplace_back(operands + i, source.type(source.results()[i]).bytes());
  const auto iterate = [=](void* const* buffers, std::byte* scratch, std::int64_t begin, std::int64_t end) {
    Pointers pointers;
    body->start(pointers, buffers, buffers + results, scratch);
    const auto move_on = [&](std::int64_t steps) {
      for (const auto& [place, bytes] : rows)
        pointers[place] = static_cast<std::byte*>(pointers[place]) + steps * bytes;
    };
    move_on(reverse ? end : begin);
    for (std::int64_t i = begin; i < end; ++i) {
      if (reverse) move_on(-1);
      body->iterate(pointers);
      if (!reverse) move_on(1);
    }
    body->finish(pointers, buffers);
  };
  const int tasks =
      is_parallel_scan(operation) ? static_cast<int>(std::min<std::int64_t>(detail::pool_size(), count)) : 1;
  const std::size_t each = round_to_line(body->scratch_bytes());
  return {
      .routine = {[=](void* const* buffers, std::byte* scratch) {
                    if (tasks == 1) return iterate(buffers, scratch, 0, count);
                    detail::run_tasks(tasks, [&](int task) {
                      iterate(buffers, scratch + task * each, count * task / tasks, count * (task + 1) / tasks);
                    });
                  },
                  tasks * each, (tasks > 1 ? detail::text("in ", tasks, " tasks") : "") + body->region().describe()},
      .cycles = count > 0 ? static_cast<double>(count) * body->region().plan.cycles() : 0};
}

Routine native_call(const NativeKernel& kernel, const Types& operands, const Types& results, std::string note) {
  return {[=](void* const* buffers, std::byte*) {
            detail::InlineVector<HostArray<void>, 4> outputs;
            detail::InlineVector<HostArray<const void>, 4> inputs;
            for (const Type& type : results) outputs.push_back({type, *buffers++});
            for (const Type& type : operands) inputs.push_back({type, *buffers++});
            kernel(inputs, outputs);
          },
          0, std::move(note)};
}

/// A check may be in the smallest loop, so it does no more than look at its condition until that fails.
Routine check(const ir::Operation& operation, const Types& operands) {
  return {[report = native_call(runtime::kernel_of(operation), operands, {}, "").run, count = operands[0].size()](
              void* const* buffers, std::byte* scratch) {
    if (runtime::first_false(buffers[0], count) < count) report(buffers, scratch);
  }};
}

/// Each level of nested loops and branches takes some stack, so those that hold others look at what is left.
Plan::Step with_stack_room(const ir::Operation& operation, Plan::Step step) {
  const auto is_control = [](const ir::Instruction& inner) {
    return ir::runs_any(inner.operation, {ir::Op::cond, ir::Op::while_loop, ir::Op::scan});
  };
  const auto nests = [&](const ir::ProgramPtr& region) {
    return std::ranges::any_of(region->instructions(), is_control);
  };
  if (std::ranges::none_of(operation.regions, nests)) return step;
  step.routine.run = [run = std::move(step.routine.run)](void* const* buffers, std::byte* scratch) {
    detail::run_on_large_stack([&] { run(buffers, scratch); }, 40 << 10);
  };
  return step;
}

}  // namespace

std::vector<std::optional<std::size_t>> donors_of(const ir::Operation& operation) {
  std::vector<std::optional<std::size_t>> donors;
  if (operation.op == ir::Op::scan || operation.op == ir::Op::while_loop) {
    const ir::Loop loop = ir::Loop::of(operation);
    while (donors.size() < loop.carries) donors.emplace_back(loop.constants + donors.size());
    return donors;
  }
  for (const std::optional<passes::Alias>& alias : passes::aliases_of(operation))
    donors.push_back(alias && is_changed(alias) ? std::optional(alias->source) : std::nullopt);
  return donors;
}

Plan::Step control_step(const ir::Operation& operation, const Types& operands, const Types& results) {
  switch (operation.op) {
    case ir::Op::cond: return with_stack_room(operation, cond(operation, results.size()));
    case ir::Op::while_loop: return with_stack_room(operation, while_loop(operation, operands.size(), results.size()));
    case ir::Op::scan: return with_stack_room(operation, scan(operation, operands.size(), results.size()));
    case ir::Op::check: return {.routine = check(operation, operands)};
    default:
      return {.routine = native_call(runtime::kernel_of(operation), operands, results,
                                     operation.op == ir::Op::call ? "a native kernel" : ""),
              .cycles = HUGE_VAL};
  }
}

}  // namespace plait::cpu
