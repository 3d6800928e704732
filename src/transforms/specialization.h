#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "plait/transforms/trace_cache.h"
#include "runtime/backend.h"
#include "tensor/capture_watch.h"
#include "tensor/staging.h"
#include "transforms/recheck_schedule.h"

namespace plait::detail {

/// Where a trace runs, and in which form.
struct Launch {
  /// This process's replicas. Empty for a plain call, which runs where its data is.
  std::span<const Device> devices;
  /// Which parameters differ between replicas.
  std::vector<bool> varying;
  std::shared_ptr<runtime::Transport> transport;
  /// Under `data_parallel`, how many rows of the batch each replica has.
  std::vector<std::int64_t> rows;
  /// The arguments that every rank must have given the same value.
  std::vector<const Tensor*> common;
};

/// One trace of a compiled function, with all that decides which calls may use it.
struct Specialization {
  /// In place of an index into `Arguments::cells`.
  static constexpr int not_an_argument = -1;

  /// State that the body reached other than through its arguments.
  struct Captured {
    Ref<Cell> cell;
    /// The argument that it also was. It must be that one, and no other, in every call.
    int argument = not_an_argument;
  };

  /// A capture that each call replaces with one of its `Arguments::numbers`.
  struct NumberUse {
    std::size_t capture, number;
  };

  ~Specialization();

  /// Whether a call with these arguments, in a group of `replicas` (0 for the caller's), may use this trace.
  bool serves(const Arguments& arguments, int replicas) const;
  /// Why a call that `earlier` could not serve needed this trace.
  std::string difference_from(const Specialization& earlier) const;

  /// If the arguments differ from those of `earlier` in nothing but plain numbers, one of those: a float if there is
  /// one.
  const LeafText* changed_number(const Specialization& earlier) const;

  /// The closure with the variables and generators of one call in place.
  Closure closure_for(const Arguments& arguments) const;

  /// The executable of `make_program()` for these devices, which is compiled on first use.
  const runtime::Executable& executable(std::span<const Device> devices, const Launch& launch,
                                        FunctionRef<ir::ProgramPtr()> make_program) const;

  /// What a call outside any trace runs.
  ir::ProgramPtr program() const;

  std::vector<std::uint64_t> key;
  /// The arguments as they were traced, for explaining misses.
  std::vector<LeafText> leaves;
  /// For messages, and for profiles.
  std::string function, title;
  ProductPrecision precision = ProductPrecision::full;
  /// Its variables and generators are undefined where they are arguments, so that a trace keeps no argument alive.
  Closure closure;
  /// For each of the closure's variables, then each of its generators, which argument it is.
  std::vector<int> cell_arguments;
  /// By id.
  std::unordered_map<std::uint64_t, Captured> captured_cells;
  std::size_t captured_arguments = 0;
  /// The closure's program as one operation, for the trace of a caller.
  ir::Operation call = ir::Op::call;
  std::shared_ptr<const void> skeleton;
  std::vector<LeafText> plain_results;
  /// Which tensors of the arguments were numbers, if the program has any `f64`. Otherwise that makes no difference.
  std::optional<std::vector<std::size_t>> number_positions;
  std::vector<NumberUse> number_uses;
  mutable CaptureWatch watch;
  mutable RecheckSchedule rechecks;
  /// A hash of the captures' contents, for comparing ranks, or 0 until that is first needed.
  mutable std::atomic<std::uint64_t> captures_digest = 0;

 private:
  /// A list that only grows, so that warm calls read it with no lock.
  struct Compiled {
    runtime::CompileOptions options;
    std::vector<std::int64_t> rows;
    std::shared_ptr<const runtime::Executable> executable;
    const Compiled* next;
  };
  mutable std::atomic<const Compiled*> compiled_ = nullptr;
};

/// Traces `body`. `function` is for messages.
std::shared_ptr<const Specialization> specialize(const JitOptions& options, const std::string& function,
                                                 const Arguments& arguments, Body body, int replicas);

}  // namespace plait::detail
