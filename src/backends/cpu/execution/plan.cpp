// Running a plan. `planner.cpp` makes it.

#include "backends/cpu/execution/plan.h"

#include <array>
#include <cstring>

#include "backends/cpu/kernels/view.h"
#include "backends/cpu/memory/block.h"
#include "backends/cpu/memory/undo_log.h"
#include "base/thread_pool.h"
#include "plait/base/error.h"
#include "plait/base/inline_vector.h"
#include "runtime/labels.h"
#include "runtime/supervisor.h"

namespace plait::cpu {
namespace {

void run_step(const Plan::Step& step, void* const* buffers, std::byte* scratch) {
  if (!step.kernel) return step.routine.run(buffers, scratch);
  if (step.routine.run) {
    void* const* own = buffers++ + step.first_routine_buffer;
    if (step.routine.run_in_blocks) return step.routine.run_in_blocks(own, scratch, {step.kernel->run, buffers});
    step.routine.run(own, scratch);
  }
  const Plan::SharedLoop &outer = step.loops[0], &inner = step.loops[1];
  if (outer.parts * inner.parts == 1)
    return step.kernel->run(buffers, std::array<std::int64_t, 4>{0, outer.extent, 0, inner.extent}.data());
  detail::run_tasks(outer.parts * inner.parts, [&](int task) {
    const int i = task / inner.parts, j = task % inner.parts;
    step.kernel->run(buffers,
                     std::array{outer.bound(i), outer.bound(i + 1), inner.bound(j), inner.bound(j + 1)}.data());
  });
}

/// Runs a step on copies that end at guard pages. Buffers that share memory still do.
[[gnu::cold]] void run_guarded(const Plan::Step& step, void* const* buffers) {
  const std::size_t count = step.buffers.size();
  std::vector<Block> blocks(count);
  std::vector<void*> copies(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t bytes = step.guarded_sizes[i];
    for (std::size_t j = 0; j < i; ++j) {
      if (buffers[j] == buffers[i] && step.guarded_sizes[j] == bytes) copies[i] = copies[j];
    }
    if (copies[i] == nullptr) copies[i] = (blocks[i] = Block(bytes)).data();
    if (i >= step.outputs && bytes > 0) std::memcpy(copies[i], buffers[i], bytes);
  }
  run_step(step, copies.data(), Block(step.routine.scratch_bytes).data());
  for (std::size_t i = 0; i < step.outputs; ++i) {
    if (step.guarded_sizes[i] > 0) std::memcpy(buffers[i], copies[i], step.guarded_sizes[i]);
  }
}

/// A step that works on its donor's memory saves the parts that it changes by itself, unless it is given a copy.
void save_outputs(const Plan::Step& step, void* const* buffers) {
  for (std::size_t i = 0; i < step.outputs; ++i) {
    const bool is_donated = step.donors[i] != 0 && buffers[step.donors[i]] == buffers[i];
    if (!is_donated || !step.guarded_sizes.empty()) UndoLog::save_whole(buffers[i]);
  }
}

[[gnu::cold]] void run_recorded(const Plan::Step& step, void* const* buffers, std::byte* scratch) {
  const ir::Label label = runtime::LabelScope::of(step.name.label ? *step.name.label : ir::Label());
  runtime::run_recorded(Activity::kernel, label, step.name.what, [&] { run_step(step, buffers, scratch); });
}

}  // namespace

void overwrite(void* to, const void* from, std::size_t bytes) {
  if (to == from) return;
  UndoLog::save_whole(to);
  copy_bytes(to, from, bytes);
}

void Plan::commit(void* const* pointers, UndoLog::Overdue overdue) const {
  if (commit_step_ < safe_step_) {
    UndoLog log(patience_, overdue);
    for (const auto& [update, bytes] : logged_) {
      void* const result = pointers[parameters_ + update.result];
      if (result == pointers[update.parameter]) log.watch(result, bytes);
    }
    run(pointers, commit_step_, safe_step_, true);
    log.keep();
  }
  run(pointers, std::max(commit_step_, safe_step_), steps_.size(), false);
}

void Plan::run(void* const* pointers, std::size_t first, std::size_t end, bool may_cancel) const {
  runtime::Supervisor* const supervisor = may_cancel ? runtime::Supervisor::current() : nullptr;
  const bool is_logged = UndoLog::is_active();
  const auto resolve = [&](const Address& address) {
    return static_cast<std::byte*>(pointers[address.base]) + address.offset;
  };
  for (const Step& step : std::span(steps_).subspan(first, end - first)) {
    if (supervisor != nullptr && &step > steps_.data()) supervisor->check();
    detail::InlineVector<void*, 64> buffers(step.buffers.size());
    for (std::size_t i = 0; i < buffers.size(); ++i) buffers[i] = resolve(step.buffers[i]);
    if (is_logged) save_outputs(step, buffers.data());
    if (detail::is_profiling()) {
      run_recorded(step, buffers.data(), resolve(step.scratch));
    } else if (step.guarded_sizes.empty()) {
      run_step(step, buffers.data(), resolve(step.scratch));
    } else {
      run_guarded(step, buffers.data());
    }
  }
}

double Plan::cycles() const {
  constexpr double to_start_a_step = 20;
  double total = 0;
  for (const Step& step : steps_) total += to_start_a_step + step.cycles;
  return total;
}

std::string Plan::describe() const {
  std::string text = detail::text("plan, with an arena of ", arena_bytes_, " bytes:\n");
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    if (i == commit_step_ && i < safe_step_) text += " commit, with an undo log:\n";
    if (i == std::max(commit_step_, safe_step_)) text += " commit:\n";
    text += detail::text("  ", steps_[i].description, "\n");
  }
  return text;
}

}  // namespace plait::cpu
