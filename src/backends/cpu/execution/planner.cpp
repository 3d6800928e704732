// Making a plan: the order of the steps, the place of every value, and the code of every kernel.
//
// A scatter, a loop or a branch can be given one buffer for a result and for an operand, its donor, and then touches
// only what it changes. Wherever a donor is not needed afterwards, the two share. So a chain of such steps stays in one
// buffer, which is a result's if the chain ends in one:
//
//   %a = scatter %x ...     %a, %b and %c are all in result 0. If %x is not read after the scatter, then
//   %b = scan %a ...        the caller may pass the same memory for both, and nothing is copied.
//   %c = cond %p %b
//
// The caller is the next plan out, or at the top, the transaction that owns the variables.

#include <algorithm>
#include <limits>
#include <optional>
#include <ranges>

#include "backends/cpu/execution/arena.h"
#include "backends/cpu/execution/commit.h"
#include "backends/cpu/execution/plan.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/loops/lower.h"
#include "base/lists.h"
#include "ir/control.h"
#include "passes/aliases.h"
#include "plait/base/error.h"

namespace plait::cpu {

using detail::text;
using ir::Value;

class Planner {
 public:
  Planner(const ir::Program& program, std::span<const runtime::Update> updates, Plan::Caller caller, Plan& plan)
      : program_(program),
        updates_(updates),
        caller_(caller),
        plan_(plan),
        fusion_(
            fuse(program, detail::each(updates, [&](const auto& update) { return program.results()[update.result]; }))),
        clusters_(fusion_.clusters),
        arena_base_(program.parameters().size() + program.results().size()),
        addresses_(program.value_count()),
        last_reader_(program.value_count(), -1),
        donors_(program.value_count()) {
    target_.threads = detail::pool_size();
  }

  void run() {
    find_donors();
    const std::size_t late = move_updates_last();
    for (int i = 0; i < std::ssize(clusters_); ++i) {
      for (const Cluster::Input& input : clusters_[i].inputs) last_reader_[input.value] = i;
    }
    place_parameters_and_results();
    const std::vector<Plan::Step> code = generate_code();
    reserve_scratch(code);

    // A parameter is copied before anything can overwrite it.
    add_copies([&](Value value) { return program_.producer(value) == nullptr; });
    const std::size_t first_step = plan_.steps_.size();
    for (int i = 0; i < std::ssize(clusters_); ++i) add_step(i, code[i]);
    add_copies([&](Value value) { return program_.producer(value) != nullptr; });
    plan_.arena_bytes_ = arena_.size();
    plan_.parameters_ = program_.parameters().size();
    plan_.commit_step_ = plan_.safe_step_ = plan_.steps_.size();
    for (const runtime::Update& update : updates_) plan_.in_place_.push_back(is_free_in_time(update));
    if (caller_ == Plan::Caller::transaction) plan_commit(first_step, static_cast<int>(clusters_.size() - late));
  }

 private:
  std::size_t bytes(Value value) const { return program_.type(value).bytes(); }
  Value result(std::size_t index) const { return fusion_.source[program_.results()[index]]; }
  std::size_t base_of_result(std::size_t index) const { return program_.parameters().size() + index; }
  Plan::Address address(Value value) const { return addresses_[value].value_or(Plan::Address()); }
  bool is_temporary(Value value) const { return address(value).base == arena_base_; }

  void place_parameters_and_results() {
    for (std::size_t i = 0; i < program_.parameters().size(); ++i) addresses_[program_.parameters()[i]] = {i, 0};
    // Where one value is several results, an update has the first claim, and the others are copies.
    for (const runtime::Update& update : updates_) {
      if (!addresses_[result(update.result)]) addresses_[result(update.result)] = {base_of_result(update.result), 0};
    }
    for (std::size_t i = 0; i < program_.results().size(); ++i) {
      if (!addresses_[result(i)]) addresses_[result(i)] = {base_of_result(i), 0};
      // Unless a cluster writes there, it is a copy, which comes first or last.
      first_writes_.emplace_back(program_.producer(result(i)) == nullptr ? -1 : std::ssize(clusters_), result(i));
    }
    for (int i = static_cast<int>(clusters_.size()); i-- > 0;) {
      for (const Value output : clusters_[i].outputs) {
        if (!addresses_[output]) continue;
        first_writes_[address(output).base - base_of_result(0)] = {i, output};
        const std::optional<Value> donor = donors_[output];
        if (donor && !addresses_[*donor] && last_reader_[*donor] == i) addresses_[*donor] = addresses_[output];
      }
    }
  }

  /// A donor must have no other use in its routine.
  void find_donors() {
    for (const ir::Instruction& instruction : program_.instructions()) {
      const auto positions = donors_of(instruction.operation);
      const ir::Values operands = ir::look_up(fusion_.source, instruction.operands);
      for (std::size_t i = 0; i < positions.size(); ++i) {
        const std::optional<std::size_t>& position = positions[i];
        if (position && std::ranges::count(operands, operands[*position]) == 1)
          donors_[instruction.results[i]] = operands[*position];
      }
    }
  }

  /// Whether a cluster may write `output` over `input`, if nothing reads that afterwards.
  bool may_overwrite(const Cluster& cluster, Value input, Value output) const {
    if (cluster.routine != nullptr && !cluster.epilogue) return donors_[output] == input;
    const auto found = std::ranges::find(cluster.inputs, input, &Cluster::Input::value);
    return found != cluster.inputs.end() && found->in_step && bytes(input) == bytes(output) &&
           program_.type(input).size() == program_.type(output).size();
  }

  /// Moves the clusters that write updates, and that only such clusters wait for, to the end. Nothing among them can
  /// fail, and all else has read the old values by then. Returns how many they are.
  std::size_t move_updates_last() {
    std::vector<bool> is_update(program_.value_count());
    for (const runtime::Update& update : updates_) is_update[result(update.result)] = true;
    std::vector<bool> needed_early(program_.value_count());
    std::vector<Cluster> early;
    std::vector<Cluster> late;
    for (Cluster& cluster : std::views::reverse(clusters_)) {
      const auto writes = [&](const std::vector<bool>& flags) {
        return std::ranges::any_of(cluster.outputs, [&](Value output) { return flags[output]; });
      };
      const bool is_late = writes(is_update) && !writes(needed_early) &&
                           (cluster.routine == nullptr || !can_fail(cluster.routine->operation));
      for (const Cluster::Input& input : cluster.inputs)
        needed_early[input.value] = needed_early[input.value] || !is_late;
      for (const Value output : cluster.outputs) {
        if (const std::optional<Value> earlier = donors_[output]; earlier && is_update[output])
          is_update[*earlier] = true;
      }
      // A fence has done its work by now.
      if (cluster.routine == nullptr || !ir::is_plain_call(cluster.routine->operation) || !cluster.outputs.empty())
        (is_late ? late : early).push_back(std::move(cluster));
    }
    clusters_.assign(early.rbegin(), early.rend());
    clusters_.insert(clusters_.end(), late.rbegin(), late.rend());
    return late.size();
  }

  /// Whether the parameter has had its last use when its result's memory is first written.
  bool is_free_in_time(const runtime::Update& update) const {
    const Value before = program_.parameters()[update.parameter];
    const Value after = result(update.result);
    if (bytes(before) != bytes(after))
      return false;  // A worker's client may claim so of a result that replicas differ in.
    if (program_.producer(after) == nullptr) {
      const bool is_copied = std::ranges::count(ir::look_up(fusion_.source, program_.results()), before) > 0;
      return before == after || (last_reader_[before] < 0 && !is_copied);
    }
    const auto [index, value] = first_writes_[update.result];
    if (last_reader_[before] != index) return last_reader_[before] < index;
    return !clusters_[index].epilogue && may_overwrite(clusters_[index], before, value);
  }

  /// Readers of the variables wait from the first write in place to the end. As a rule that is for the `late` clusters
  /// alone. A write that must come earlier, since its result is read or it may fail, is in place only if it saves a
  /// copy that would take a good part of that time. It goes into an undo log.
  void plan_commit(std::size_t first_step, int late) {
    constexpr double cycles_worth_a_byte = 2;  // As long as 16 copies take.
    std::vector<double> cycles_from(late + 1);
    for (int i = late; i-- > 0;) cycles_from[i] = cycles_from[i + 1] + plan_.steps_[first_step + i].cycles;
    const passes::Aliases aliases = updates_.empty() ? passes::Aliases() : passes::aliases_of(program_);
    const auto saves_a_copy = [&](const runtime::Update& update) {
      return aliases[update.result].value_or(passes::Alias{SIZE_MAX}).source == update.parameter;
    };
    const auto start_of = [&](const runtime::Update& update) { return first_writes_[update.result].first; };
    int start = std::numeric_limits<int>::max();
    for (std::size_t i = 0; i < updates_.size(); ++i) {
      const int own = start_of(updates_[i]);
      if (own < 0 || (own < late && !saves_a_copy(updates_[i]))) plan_.in_place_[i] = false;
      const double worth = cycles_worth_a_byte * static_cast<double>(bytes(result(updates_[i].result)));
      if (plan_.in_place_[i] && (own >= late || cycles_from[own] <= worth)) start = std::min(start, own);
    }
    for (std::size_t i = 0; i < updates_.size(); ++i) {
      if (start_of(updates_[i]) < start) plan_.in_place_[i] = false;
      if (!plan_.in_place_[i] || start_of(updates_[i]) >= late) continue;
      const std::size_t size = bytes(result(updates_[i].result));
      plan_.logged_.emplace_back(updates_[i], size);
      plan_.patience_ += cycles_worth_a_byte * static_cast<double>(size);
    }
    plan_.commit_step_ = std::min(first_step + start, plan_.steps_.size());
    plan_.safe_step_ = first_step + late;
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
    if (is_in<ir::Family::control, ir::Family::effect>(instruction.op())) {
      step = control_step(instruction.operation, operands, results);
    } else {
      step.routine = make_routine(instruction.operation, pointers, results[0]);
      step.cycles = estimate_cycles(program_, instruction);
    }
    step.description = text(names(instruction.results), results.empty() ? "" : " = ", instruction.op(),
                            step.routine.note.empty() ? "" : ": ", step.routine.note);
    return step;
  }

  /// Gives a step its kernel, and says what that does.
  std::string add_kernel(const Cluster& cluster, Plan::Step& step) const {
    std::optional<Lowered> in_blocks;
    if (step.routine.run_in_blocks)
      in_blocks = lower_epilogue(program_, fusion_, cluster, step.routine.columns, step.routine.column_grain);
    if (!in_blocks) step.routine.run_in_blocks = nullptr;
    const auto [nest, cycles] = in_blocks ? *in_blocks : lower(program_, fusion_, cluster, target_);
    step.kernel = compile_kernel(nest);
    step.cycles += cycles;
    ir::Values inputs;
    for (const Cluster::Input& input : cluster.inputs) inputs.push_back(input.value);
    if (in_blocks) return text(names(cluster.outputs), " = epilogue of ", names(inputs));

    std::int64_t blocks = 1;
    for (std::size_t i = 0; i < nest.shared_loops.size(); ++i) {
      const int loop = nest.shared_loops[i];
      step.loops[i] = {nest.loops()[loop].extent, loop == nest.order.back() ? step.kernel->grain : 1};
      blocks *= step.loops[i].blocks();
    }
    const int tasks = detail::task_count(blocks, cycles / static_cast<double>(blocks));
    auto& [outer, inner] = step.loops;
    outer.parts =
        nest.shared_loops.size() < 2 ? tasks : static_cast<int>(std::min<std::int64_t>(tasks, outer.blocks()));
    inner.parts = tasks / outer.parts;
    std::string description = text(names(cluster.outputs), " = kernel of ", names(inputs), ": loops");
    for (const int loop : nest.order) description += text(" ", nest.loops()[loop].extent);
    return description + text(nest.vectorized ? "" : " around vector folds", ", in ", outer.parts * inner.parts,
                              tasks == 1 ? " task" : " tasks");
  }

  Plan::Step compile_cluster(const Cluster& cluster) const {
    Plan::Step step;
    if (cluster.routine != nullptr) {
      step = compile_routine(*cluster.routine);
      if (cluster.epilogue) step.description += "; " + add_kernel(*cluster.epilogue, step);
    } else if (bytes(cluster.outputs.front()) == 0) {
      step.routine.run = [](void* const*, std::byte*) {};
      step.description = text(names(cluster.outputs), " is empty");
    } else {
      step.description = add_kernel(cluster, step);
    }
    return step;
  }

  std::vector<Plan::Step> generate_code() const {
    std::vector<Plan::Step> code(clusters_.size());
    detail::run_tasks(static_cast<int>(clusters_.size()), [&](int i) { code[i] = compile_cluster(clusters_[i]); });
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
    const Cluster& cluster = clusters_[index];
    ir::Values dying;
    for (const Cluster::Input& input : cluster.inputs) {
      if (last_reader_[input.value] == index && is_temporary(input.value)) dying.push_back(input.value);
    }
    ir::Values unused;
    // Sums that only an epilogue reads lie where one of its outputs will.
    const std::optional<Value> sums = cluster.epilogue ? std::optional(cluster.outputs[0]) : std::nullopt;
    if (sums && last_reader_[*sums] < 0 && !addresses_[*sums]) {
      const auto fits = [&](Value output) { return bytes(output) == bytes(*sums); };
      if (const auto host = std::ranges::find_if(cluster.epilogue->outputs, fits);
          host != cluster.epilogue->outputs.end()) {
        if (!addresses_[*host]) addresses_[*host] = {arena_base_, arena_.take(bytes(*sums))};
        addresses_[*sums] = addresses_[*host];
      }
    }
    for (const Value output : cluster.outputs) {
      if (addresses_[output]) continue;
      const auto reused = std::ranges::find_if(
          dying, [&](Value input) { return output != sums && may_overwrite(cluster, input, output); });
      addresses_[output] =
          reused != dying.end() ? address(*reused) : Plan::Address{arena_base_, arena_.take(bytes(output))};
      if (reused != dying.end()) dying.erase(reused);
      if (last_reader_[output] < 0) unused.push_back(output);
    }
    const std::size_t scratch_bytes = step.routine.scratch_bytes;
    step.scratch = {arena_base_, scratch_bytes > shared_scratch_ ? arena_.take(scratch_bytes) : 0};
    if (scratch_bytes > shared_scratch_) arena_.give_back(step.scratch.offset, scratch_bytes);
    for (const ir::Values* values : {&dying, &unused}) {
      for (const Value value : *values) arena_.give_back(address(value).offset, bytes(value));
    }

    ir::Values buffers = cluster.outputs;
    if (const Cluster* kernel = cluster.routine == nullptr ? &cluster : cluster.epilogue.get()) {
      for (const Cluster::Input& input : kernel->inputs) buffers.push_back(input.value);
    }
    if (sums) {
      step.first_routine_buffer = buffers.size();
      buffers.push_back(*sums);
    }
    if (cluster.routine != nullptr) {
      for (const Value operand : cluster.routine->operands) buffers.push_back(fusion_.source[operand]);
    }
    for (const Value output : cluster.outputs) {
      const std::optional<Value> donor = donors_[output];
      step.donors.push_back(donor ? std::ranges::find(buffers, *donor) - buffers.begin() : 0);
    }
    step.name = name_of(program_, cluster);
    step.outputs = cluster.outputs.size();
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
      if (!chosen(value) || address(value).base == base_of_result(i)) continue;
      Plan::Step& step = plan_.steps_.emplace_back();
      step.buffers = {{base_of_result(i), 0}, address(value)};
      step.donors = {1};
      step.routine.run = [size = bytes(value)](void* const* buffers, std::byte*) {
        copy_bytes(buffers[0], buffers[1], size);
      };
      step.description = text("result ", i, " = copy of %", value);
    }
  }

  const ir::Program& program_;
  std::span<const runtime::Update> updates_;
  Plan::Caller caller_;
  Plan& plan_;
  Target target_ = target();
  Fusion fusion_;
  std::vector<Cluster>& clusters_;
  std::size_t arena_base_;
  std::vector<std::optional<Plan::Address>> addresses_;
  std::vector<int> last_reader_;
  std::vector<std::optional<Value>> donors_;
  /// For each result, the first cluster that writes to its memory, and the value that it puts there.
  std::vector<std::pair<int, Value>> first_writes_;
  ArenaLayout arena_;
  std::size_t shared_scratch_ = 0;
};

Plan::Plan(const ir::Program& program, std::span<const runtime::Update> updates, Caller caller) {
  Planner(program, updates, caller, *this).run();
}

}  // namespace plait::cpu
