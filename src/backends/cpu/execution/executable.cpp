#include "backends/cpu/execution/executable.h"

#include <algorithm>
#include <map>
#include <optional>

#include "backends/cpu/execution/plan.h"
#include "backends/cpu/graph/graph_passes.h"
#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/host_buffer.h"
#include "base/float_mode.h"
#include "passes/passes.h"
#include "passes/vectorize.h"
#include "plait/base/inline_vector.h"
#include "runtime/prepared_weights.h"

namespace plait::cpu {
namespace {

using detail::InlineVector;
using runtime::Update;

Ref<Buffer> before_writes(Buffer& array, const UndoLog& log) {
  Ref<Buffer> copy = HostBuffer::make(array.type(), array.device());
  copy_bytes(HostBuffer::data(*copy), HostBuffer::data(array), array.type().bytes());
  log.undo(HostBuffer::data(array), array.type().bytes(), HostBuffer::data(*copy));
  return copy;
}

/// A program on one device.
class SingleExecutable final : public runtime::Executable {
 public:
  SingleExecutable(ir::ProgramPtr optimized, Device device, std::span<const Update> updates)
      : device_(device), program_(std::move(optimized)), plan_(plan_computed_results(updates)) {
    for (std::size_t i = 0; i < plan_updates_.size(); ++i) {
      if (plan_.is_in_place(i)) computed_[plan_updates_[i].result].overwrites = plan_updates_[i].parameter;
    }
  }

  void run(runtime::Buffers arguments, runtime::BufferResults results, runtime::Donor* donor) const override {
    const detail::DefaultFloatMode mode;
    InlineVector<void*, 32> pointers(arguments.size() + computed_.size() + 1);
    for (std::size_t i = 0; i < arguments.size(); ++i) pointers[i] = HostBuffer::data(*arguments[i]);
    const auto give = [&](std::size_t i, Ref<Buffer> buffer) {
      pointers[arguments.size() + i] = HostBuffer::data(*buffer);
      results[computed_[i].result] = std::move(buffer);
    };
    // An argument that is also a result gains its reference first, so that nobody overwrites it.
    for (const auto& [result, argument] : passed_on_)
      results[result] = runtime::transfer(*arguments[argument], device_);
    bool waits_for_commit = false;
    for (std::size_t i = 0; i < computed_.size(); ++i) {
      if (computed_[i].overwrites && donor != nullptr) {
        waits_for_commit = true;
      } else {
        give(i, HostBuffer::make(computed_[i].type, device_));
      }
    }
    alignas(cache_line) std::byte small_arena[4096];
    const Block arena(plan_.arena_bytes() > sizeof(small_arena) ? plan_.arena_bytes() : 0);
    pointers[pointers.size() - 1] = arena.data() != nullptr ? arena.data() : small_arena;

    plan_.prepare(pointers.data());
    if (waits_for_commit) {
      donor->begin_commit();
      for (std::size_t i = 0; i < computed_.size(); ++i) {
        const std::optional<std::size_t> parameter = computed_[i].overwrites;
        if (!parameter) continue;
        Buffer& old = *arguments[*parameter];
        const bool is_ours =
            donor->may_overwrite(*parameter) && !HostBuffer::is_borrowed(old) && old.device() == device_;
        if (is_ours) old.end_contents();
        give(i, is_ours ? Ref<Buffer>::share(&old) : HostBuffer::make(computed_[i].type, device_));
      }
    }
    plan_.commit(pointers.data(), [&](const UndoLog& log) {
      if (!waits_for_commit) return;
      donor->suspend_commit([&](Buffer& old) -> Ref<Buffer> {
        const auto overwrites_it = [&](const Computed& x) { return x.overwrites && results[x.result].get() == &old; };
        return std::ranges::any_of(computed_, overwrites_it) ? before_writes(old, log) : Ref<Buffer>();
      });
    });
    for (const auto& [result, first] : repeated_) results[result] = results[first];
  }

  std::string describe() const override { return to_string(*planned_) + plan_.describe(); }

 private:
  struct Computed {
    std::size_t result;
    Type type;
    std::optional<std::size_t> overwrites;
  };

  /// Sorts the results into those that are arguments, those that repeat another, and those that the plan computes.
  Plan plan_computed_results(std::span<const Update> updates) {
    std::map<ir::Value, std::size_t> first_with;
    for (std::size_t i = 0; i < program_->results().size(); ++i) {
      const ir::Value value = program_->results()[i];
      if (program_->producer(value) == nullptr) {
        passed_on_.emplace_back(i, std::ranges::find(program_->parameters(), value) - program_->parameters().begin());
      } else if (const auto [first, is_new] = first_with.try_emplace(value, i); !is_new) {
        repeated_.emplace_back(i, first->second);
      } else {
        const auto update = std::ranges::find(updates, i, &Update::result);
        if (update != updates.end()) plan_updates_.push_back({update->parameter, computed_.size()});
        computed_.push_back({i, program_->type(value), std::nullopt});
      }
    }
    ir::Builder builder;
    const ir::Values all = builder.splice(*program_, builder.parameters(program_->parameter_types()));
    ir::Values kept;
    for (const Computed& computed : computed_) kept.push_back(all[computed.result]);
    planned_ = read_before_writes(builder.finish(std::move(kept)));
    return {*planned_, plan_updates_, Plan::Caller::transaction};
  }

  Device device_;
  ir::ProgramPtr program_, planned_;
  std::vector<std::pair<std::size_t, std::size_t>> passed_on_, repeated_;
  std::vector<Computed> computed_;
  std::vector<Update> plan_updates_;
  Plan plan_;
};

std::shared_ptr<const runtime::Executable> on_one_device(const ir::Program& program,
                                                         const runtime::CompileOptions& options) {
  const auto split = split_off_packing(optimize(program, options.stable), options.stable);
  return with_preparation(std::make_shared<SingleExecutable>(split.main, options.devices.front(), options.updates),
                          split, Device());
}

/// CPU devices share memory and cores, so a group runs as one program with the replicas as an axis. Collectives are
/// then plain reductions that cannot deadlock, and work that is the same on every replica is done once.
class GroupExecutable final : public runtime::Executable {
 public:
  GroupExecutable(const ir::Program& program, runtime::CompileOptions options)
      : options_(std::move(options)),
        result_types_(program.result_types()),
        whole_(vectorized(program, options_)),
        single_(on_one_device(*whole_.program, options_)) {}

  void run(runtime::Buffers arguments, runtime::BufferResults results, runtime::Donor* donor) const override {
    const std::vector<Device>& devices = options_.devices;
    const std::size_t each = arguments.size() / devices.size();
    InlineVector<Ref<Buffer>> stacks;
    InlineVector<Buffer*, 32> joined;
    for (std::size_t i = 0; i < each; ++i) {
      if (options_.varying[i]) {
        stacks.push_back(HostBuffer::make(whole_.program->type(whole_.program->parameters()[i]), devices.front()));
        auto* rows = static_cast<std::byte*>(HostBuffer::data(*stacks[stacks.size() - 1]));
        const std::size_t bytes = arguments[i]->type().bytes();
        for (std::size_t r = 0; r < devices.size(); ++r)
          copy_bytes(rows + r * bytes, HostBuffer::data(*arguments[r * each + i]), bytes);
      }
      joined.push_back(options_.varying[i] ? stacks[stacks.size() - 1].get() : arguments[i]);
    }
    single_->run(joined, results.first(result_types_.size()), donor);

    for (std::size_t i = 0; i < result_types_.size(); ++i) {
      const Ref<Buffer> whole = whole_.varying[i] ? std::move(results[i]) : results[i];
      const std::size_t step = whole_.varying[i] ? result_types_[i].bytes() : 0;
      // Replica 0 keeps a shared result itself: a variable must own its memory to be updated in place next time.
      for (std::size_t r = whole_.varying[i] ? 0 : 1; r < devices.size(); ++r) {
        results[r * result_types_.size() + i] = HostBuffer::view(result_types_[i], devices[r], *whole, r * step);
      }
    }
  }

  std::string describe() const override { return single_->describe(); }

 private:
  static passes::Vectorized vectorized(const ir::Program& program, runtime::CompileOptions& options) {
    options.varying.resize(program.parameters().size());
    // Inlined first, so that a sum over the replicas can meet the product that it follows.
    const ir::ProgramPtr flat = passes::remove_dead_code(*passes::simplify(*passes::name_composites(program)));
    return passes::vectorize(*flat, options.varying, std::ssize(options.devices), passes::Lanes::replicas);
  }

  runtime::CompileOptions options_;
  std::vector<Type> result_types_;
  passes::Vectorized whole_;
  std::shared_ptr<const runtime::Executable> single_;
};

}  // namespace

std::shared_ptr<const runtime::Executable> make_executable(const ir::Program& program,
                                                           const runtime::CompileOptions& options) {
  const detail::DefaultFloatMode mode;
  if (options.devices.size() > 1) return std::make_shared<GroupExecutable>(program, options);
  return on_one_device(program, options);
}

}  // namespace plait::cpu
