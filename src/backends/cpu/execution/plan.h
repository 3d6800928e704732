#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backends/cpu/codegen/kernel.h"
#include "backends/cpu/execution/step_name.h"
#include "backends/cpu/kernels/routine.h"
#include "runtime/backend.h"

namespace plait::cpu {

/// A program as a list of kernels and routines, with a place in memory for every value. It allocates nothing.
class Plan {
 public:
  /// `program` has been through `optimize`. `updates` asks for results that may overwrite parameters.
  Plan(const ir::Program& program, std::span<const runtime::Update> updates);

  /// The memory for the values that are neither parameters nor results.
  std::size_t arena_bytes() const { return arena_bytes_; }
  /// Whether this update's result may be given its parameter's memory.
  bool is_in_place(std::size_t update) const { return in_place_[update]; }

  // `pointers` holds the parameters, the results, then the arena. Only `prepare` can fail, and only `commit` writes the
  // results that are in place.
  void prepare(void* const* pointers) const { run(pointers, 0, commit_step_); }
  void commit(void* const* pointers) const { run(pointers, commit_step_, steps_.size()); }
  void run(void* const* pointers) const { run(pointers, 0, steps_.size()); }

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
    /// A step has a kernel, a routine, or both. Then the kernel is the routine's epilogue, and its buffers start at 1.
    std::shared_ptr<const Kernel> kernel;
    std::array<SharedLoop, 2> loops;
    Routine routine;
    std::size_t first_routine_buffer = 0;
    Address scratch;
    std::string description;
    StepName name;
    /// The sizes of the buffers, under `guards_pages`.
    std::vector<std::size_t> guarded_sizes;
  };

 private:
  friend class Planner;

  void run(void* const* pointers, std::size_t first, std::size_t end) const;

  std::vector<Step> steps_;
  std::size_t commit_step_ = 0;
  std::size_t arena_bytes_ = 0;
  std::vector<bool> in_place_;
};

/// A `cond`, `while_loop`, `scan`, `call` of a native kernel, or effect.
Routine control_routine(const ir::Operation& operation, const std::vector<Type>& operands,
                        const std::vector<Type>& results);

}  // namespace plait::cpu
