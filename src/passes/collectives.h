#pragma once

#include "ir/program.h"

// Rewrites for groups whose collectives cost time. They keep a program's meaning, and reach into its regions.
namespace plait::passes {

/// Whether this is an `all_reduce` or an `all_gather`, or runs one.
bool communicates(const ir::Operation& operation);

/// Inlines calls, orders the program so that its collectives fall into as few rounds as they can, and makes one
/// `all_reduce` of each round's small ones.
ir::ProgramPtr combine_collectives(const ir::Program& program);

/// Wraps each run of instructions that do not communicate in a `call`, its stage. Only collectives, prints, callbacks
/// and the control flow that holds them stay outside. The program has no checks. The last instruction is a stage that
/// gives all of the results.
ir::ProgramPtr cut_at_collectives(const ir::Program& program);

}  // namespace plait::passes
