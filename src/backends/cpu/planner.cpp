// Making a plan: the order of the steps, the place of every value, and the code of every kernel.

#include <algorithm>
#include <optional>
#include <ranges>

#include "backends/cpu/arena.h"
#include "backends/cpu/lower.h"
#include "backends/cpu/plan.h"
#include "backends/cpu/view.h"
#include "plait/base/error.h"

namespace plait::cpu {

using detail::text;
using ir::Value;

class Planner {
 public:
  Planner(const ir::Program& program, std::span<const runtime::Update> updates, Plan& plan)
      : program_(program),
        updates_(updates),
        plan_(plan),
        fusion_(fuse(program)),
        groups_(fusion_.groups),
        arena_place_(program.parameters().size() + program.results().size()),
        addresses_(program.value_count()),
        last_reader_(program.value_count(), -1) {}

  void run() {
    place_parameters_and_results();
    const std::size_t late = move_updates_last();
    for (int i = 0; i < std::ssize(groups_); ++i) {
      for (const Group::Input& input : groups_[i].inputs) last_reader_[input.value] = i;
    }
    const std::vector<Plan::Step> code = generate_code();
    plan_.in_place_.resize(updates_.size());
    reserve_scratch(code);

    // A parameter is copied before anything can overwrite it.
    add_copies([&](Value value) { return program_.producer(value) == nullptr; });
    std::optional<std::size_t> commit_step;
    for (int i = 0; i < std::ssize(groups_); ++i) {
      if (i >= std::ssize(groups_) - static_cast<int>(late) && updates_in_place(i) && !commit_step)
        commit_step = plan_.steps_.size();
      add_step(i, code[i]);
    }
    add_copies([&](Value value) { return program_.producer(value) != nullptr; });
    plan_.commit_step_ = commit_step.value_or(plan_.steps_.size());
    plan_.arena_bytes_ = arena_.size();
  }

 private:
  std::size_t bytes(Value value) const { return program_.type(value).bytes(); }
  Value result(std::size_t index) const { return fusion_.source[program_.results()[index]]; }
  std::size_t place_of_result(std::size_t index) const { return program_.parameters().size() + index; }
  Plan::Address address(Value value) const { return addresses_[value].value_or(Plan::Address()); }
  bool is_temporary(Value value) const { return address(value).place == arena_place_; }

  void place_parameters_and_results() {
    for (std::size_t i = 0; i < program_.parameters().size(); ++i) addresses_[program_.parameters()[i]] = {i, 0};
    // Where one value is several results, an update has the first claim, and the others are copies.
    for (const runtime::Update& update : updates_) {
      if (!addresses_[result(update.result)]) addresses_[result(update.result)] = {place_of_result(update.result), 0};
    }
    for (std::size_t i = 0; i < program_.results().size(); ++i) {
      if (!addresses_[result(i)]) addresses_[result(i)] = {place_of_result(i), 0};
    }
  }

  /// Whether a group may write `output` over `input`, if nothing reads that afterwards.
  bool may_overwrite(const Group& group, Value input, Value output) const {
    const auto found = std::ranges::find(group.inputs, input, &Group::Input::value);
    return found != group.inputs.end() && found->in_step && bytes(input) == bytes(output) &&
           program_.type(input).size() == program_.type(output).size();
  }

  /// Moves the groups that write updates, and that only such groups wait for, to the end. They make the commit, which
  /// cannot fail and which readers of the variables wait for. Returns how many they are.
  std::size_t move_updates_last() {
    std::vector<bool> is_update(program_.value_count());
    for (const runtime::Update& update : updates_) is_update[result(update.result)] = true;
    std::vector<bool> needed_early(program_.value_count());
    std::vector<Group> early;
    std::vector<Group> late;
    for (Group& group : std::views::reverse(groups_)) {
      const auto writes = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(group.outputs, [&](Value output) { return flags[output]; });
      };
      const bool is_safe = group.routine == nullptr || group.routine->op() == ir::Op::dynamic_update ||
                           group.routine->op() == ir::Op::scatter;
      const bool is_late = is_safe && writes(is_update) && !writes(needed_early);
      for (const Group::Input& input : group.inputs) needed_early[input.value] = needed_early[input.value] || !is_late;
      (is_late ? late : early).push_back(std::move(group));
    }
    groups_.assign(early.rbegin(), early.rend());
    groups_.insert(groups_.end(), late.rbegin(), late.rend());
    return late.size();
  }

  /// Marks the updates that this group can write in place, and returns whether there is one.
  bool updates_in_place(int index) {
    const Group& group = groups_[index];
    bool any = false;
    for (std::size_t i = 0; i < updates_.size(); ++i) {
      const Value before = program_.parameters()[updates_[i].parameter];
      const Value after = result(updates_[i].result);
      if (std::ranges::count(group.outputs, after) == 0 || address(after).place != place_of_result(updates_[i].result))
        continue;
      if (bytes(before) != bytes(after))
        continue;  // A worker's client may claim so of a result that replicas differ in.
      const bool is_free =
          last_reader_[before] < index || (last_reader_[before] == index && may_overwrite(group, before, after));
      plan_.in_place_[i] = is_free;
      any |= is_free;
    }
    return any;
  }

  std::string names(const ir::Values& values) const {
    std::string list;
    for (const Value value : values) list += text(list.empty() ? "%" : " %", value);
    return list;
  }

  Plan::Step compile_routine(const ir::Instruction& instruction) const {
    const std::vector<Type> operands = program_.types(instruction.operands);
    const std::vector<Type> results = program_.types(instruction.results);
    std::vector<const Type*> pointers;
    for (const Type& type : operands) pointers.push_back(&type);
    Plan::Step step;
    step.routine = family(instruction.op()) >= ir::Family::control
                       ? control_routine(instruction.operation, operands, results)
                       : make_routine(instruction.operation, pointers, results[0]);
    step.description = text(names(instruction.results), results.empty() ? "" : " = ", instruction.op(),
                            step.routine.note.empty() ? "" : ": ", step.routine.note);
    return step;
  }

  Plan::Step compile_group(const Group& group) const {
    if (group.routine != nullptr) return compile_routine(*group.routine);
    Plan::Step step;
    if (bytes(group.outputs.front()) == 0) {
      step.routine.run = [](void* const*, std::byte*) {};
      step.description = text(names(group.outputs), " is empty");
      return step;
    }
    const auto [nest, cycles] = lower(program_, fusion_, group);
    step.kernel = compile_kernel(nest);
    if (nest.shared_loop) {
      step.extent = nest.loops()[*nest.shared_loop].extent;
      const std::int64_t blocks = (step.extent + step.kernel->grain - 1) / step.kernel->grain;
      step.tasks = detail::task_count(blocks, cycles / static_cast<double>(blocks));
    }
    ir::Values inputs;
    for (const Group::Input& input : group.inputs) inputs.push_back(input.value);
    step.description = text(names(group.outputs), " = kernel of ", names(inputs), ": loops");
    for (const int loop : nest.order) step.description += text(" ", nest.loops()[loop].extent);
    step.description +=
        text(nest.vectorized ? "" : " around vector folds", ", in ", step.tasks, step.tasks == 1 ? " task" : " tasks");
    return step;
  }

  std::vector<Plan::Step> generate_code() const {
    std::vector<Plan::Step> code(groups_.size());
    detail::run_tasks(static_cast<int>(groups_.size()), [&](int i) { code[i] = compile_group(groups_[i]); });
    return code;
  }

  /// Steps share one place for scratch memory that fits in caches, so that each thread finds its part in its own.
  void reserve_scratch(const std::vector<Plan::Step>& code) {
    const std::size_t cached = detail::pool_size() * (std::size_t{2} << 20);
    for (const Plan::Step& step : code) {
      if (step.routine.scratch_bytes <= cached) shared_scratch_ = std::max(shared_scratch_, step.routine.scratch_bytes);
    }
    if (shared_scratch_ > 0) arena_.take(shared_scratch_);
  }

  void add_step(int index, Plan::Step step) {
    const Group& group = groups_[index];
    ir::Values dying;
    for (const Group::Input& input : group.inputs) {
      if (last_reader_[input.value] == index && is_temporary(input.value)) dying.push_back(input.value);
    }
    ir::Values unused;
    for (const Value output : group.outputs) {
      if (addresses_[output]) continue;
      const auto reused = std::ranges::find_if(dying, [&](Value input) { return may_overwrite(group, input, output); });
      addresses_[output] =
          reused != dying.end() ? address(*reused) : Plan::Address{arena_place_, arena_.take(bytes(output))};
      if (reused != dying.end()) dying.erase(reused);
      if (last_reader_[output] < 0) unused.push_back(output);
    }
    const std::size_t scratch_bytes = step.routine.scratch_bytes;
    step.scratch = {arena_place_, scratch_bytes > shared_scratch_ ? arena_.take(scratch_bytes) : 0};
    if (scratch_bytes > shared_scratch_) arena_.give_back(step.scratch.offset, scratch_bytes);
    for (const ir::Values* values : {&dying, &unused}) {
      for (const Value value : *values) arena_.give_back(address(value).offset, bytes(value));
    }

    ir::Values buffers = group.outputs;
    if (group.routine != nullptr) {
      for (const Value operand : group.routine->operands) buffers.push_back(fusion_.source[operand]);
    } else {
      for (const Group::Input& input : group.inputs) buffers.push_back(input.value);
    }
    step.name = name_of(program_, group);
    step.outputs = group.outputs.size();
    for (const Value value : buffers) {
      step.buffers.push_back(address(value));
      if (guards_pages()) step.guarded_sizes.push_back(bytes(value));
    }
    plan_.steps_.push_back(std::move(step));
  }

  /// Fills the chosen results whose value lives elsewhere.
  void add_copies(const auto& chosen) {
    for (std::size_t i = 0; i < program_.results().size(); ++i) {
      const Value value = result(i);
      if (!chosen(value) || address(value).place == place_of_result(i)) continue;
      Plan::Step& step = plan_.steps_.emplace_back();
      step.buffers = {{place_of_result(i), 0}, address(value)};
      step.routine.run = [size = bytes(value)](void* const* buffers, std::byte*) {
        copy_bytes(buffers[0], buffers[1], size);
      };
      step.description = text("result ", i, " = copy of %", value);
    }
  }

  const ir::Program& program_;
  std::span<const runtime::Update> updates_;
  Plan& plan_;
  Fusion fusion_;
  std::vector<Group>& groups_;
  std::size_t arena_place_;
  std::vector<std::optional<Plan::Address>> addresses_;
  std::vector<int> last_reader_;
  ArenaLayout arena_;
  std::size_t shared_scratch_ = 0;
};

Plan::Plan(const ir::Program& program, std::span<const runtime::Update> updates) {
  Planner(program, updates, *this).run();
}

}  // namespace plait::cpu
