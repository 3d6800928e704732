#pragma once

#include <span>
#include <vector>

#include "transforms/specialization.h"

// The two ways to call a trace: on devices, or as an operation of the trace in progress.
namespace plait::detail {

/// Runs one transaction, with one device for each of `replicas`.
void run_on_devices(const Specialization& trace, std::span<const Arguments> replicas, const Launch& launch,
                    FunctionRef<ir::ProgramPtr()> make_program, Outputs& outputs);

/// Applies `call`, which has the parameters and results of the trace's program, and returns the explicit outputs.
Tensors apply_in_trace(const Specialization& trace, const Arguments& arguments, const ir::Operation& call,
                       Tensors inputs);

/// Gives `outputs` the trace's result skeleton, and with it the trace.
inline void hand_over_skeleton(std::shared_ptr<const Specialization> trace, Outputs& outputs) {
  const void* skeleton = trace->skeleton.get();
  outputs.skeleton = {std::move(trace), skeleton};
}

}  // namespace plait::detail
