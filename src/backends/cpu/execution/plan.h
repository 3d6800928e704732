#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/codegen/kernel.h"
#include "backends/cpu/execution/step_name.h"
#include "backends/cpu/kernels/routine.h"
#include "backends/cpu/memory/undo_log.h"
#include "runtime/backend.h"

namespace plait::cpu {

/// A program as a list of kernels and routines, with a place in memory for every value.
class Plan {
 public:
  /// Who runs a plan.
  enum class Caller : std::uint8_t {
    region,       ///< A loop or a branch, which may be left half done.
    transaction,  ///< A compiled call, whose updates happen together or not at all.
  };

  /// `program` has been through `optimize`. `updates` asks for results that may overwrite parameters.
  Plan(const ir::Program& program, std::span<const runtime::Update> updates, Caller caller);

  /// The memory for the values that are neither parameters nor results.
  std::size_t arena_bytes() const { return arena_bytes_; }
  double cycles() const;
  /// Whether this update's result may be given its parameter's memory.
  bool is_in_place(std::size_t update) const { return in_place_[update]; }

  // `pointers` holds the parameters, the results, then the arena. Only `commit` writes the results that are in place,
  // and if it fails, they are as they were. It calls `overdue` if a loop keeps it longer than was planned.
  void prepare(void* const* pointers) const { run(pointers, 0, commit_step_, true); }
  void commit(void* const* pointers, UndoLog::Overdue overdue) const;
  /// For a region. With `may_cancel`, the thread's supervisor is asked between steps.
  void run(void* const* pointers, bool may_cancel = true) const { run(pointers, 0, steps_.size(), may_cancel); }

  std::string describe() const;

  /// `offset` bytes into one of the `pointers`.
  struct Address {
    std::size_t base = 0, offset = 0;
  };

  /// How tasks share a loop of a kernel.
  struct SharedLoop {
    std::int64_t extent = 0, grain = 1;
    int parts = 1;

    std::int64_t blocks() const { return (extent + grain - 1) / grain; }
    std::int64_t bound(int part) const { return std::min(blocks() * part / parts * grain, extent); }
  };

  struct Step {
    /// The first `outputs` are written.
    std::vector<Address> buffers;
    std::size_t outputs = 1;
    /// For each output, its donor among the buffers, or 0. Given the same memory, the step changes only what it must.
    std::vector<std::size_t> donors;
    /// A step has a kernel, a routine, or both. Then the kernel is the routine's epilogue, and its buffers start at 1.
    std::shared_ptr<const Kernel> kernel;
    std::array<SharedLoop, 2> loops;
    Routine routine;
    std::size_t first_routine_buffer = 0;
    Address scratch;
    /// About how long it takes on one core. The host's code may wait for a reader of a variable, and counts as endless.
    double cycles = 0;
    std::string description;
    StepName name;
    /// The sizes of the buffers, under `guards_pages`.
    std::vector<std::size_t> guarded_sizes;
  };

 private:
  friend class Planner;

  void run(void* const* pointers, std::size_t first, std::size_t end, bool may_cancel) const;

  std::vector<Step> steps_;
  /// The commit starts at the first of these. From the second on, nothing can fail.
  std::size_t commit_step_ = 0, safe_step_ = 0;
  /// The updates that are written between the two, and their sizes.
  std::vector<std::pair<runtime::Update, std::size_t>> logged_;
  /// How many cycles readers may be kept waiting for those.
  double patience_ = 0;
  std::size_t parameters_ = 0;
  std::size_t arena_bytes_ = 0;
  std::vector<bool> in_place_;
};

/// For each result of a routine, the operand whose memory it may be given, which saves it a copy of that operand.
std::vector<std::optional<std::size_t>> donors_of(const ir::Operation& operation);

/// `copy_bytes` for a whole array, which may be a variable's.
void overwrite(void* to, const void* from, std::size_t bytes);

/// The routine and the cycles of a `cond`, `while_loop`, `scan`, `call` of a native kernel, or effect.
Plan::Step control_step(const ir::Operation& operation, const std::vector<Type>& operands,
                        const std::vector<Type>& results);

}  // namespace plait::cpu
