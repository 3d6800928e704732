#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/program.h"

// Effects are the primitives that do something besides computing a result. They happen in the order of the program's
// instructions, so no pass may drop, repeat or reorder one. A message is text with a `{}` for each value that it shows,
// and `{{` for a brace.
namespace plait::ir {

/// (boolean condition, values...). Fails the call if any element of the condition is false. Each value's shape starts
/// with the condition's, and the message shows what it holds at the first such element.
Operation check(std::string message);
/// (values...). Writes the message as a line of standard output.
Operation print(std::string message);
/// (values...). Runs `kernel`, a `NativeKernel`, in the process that made the call.
Operation callback(std::string name, const std::vector<Type>& results, std::shared_ptr<const void> kernel);
/// The program that gives zeros for a callback's results.
const Program& zero_results(const Operation& callback);

/// The part of a message that stands for `text`.
std::string quote_in_message(std::string_view text);
/// The texts before, between and after the values.
std::vector<std::string> split_message(std::string_view message);

/// The effects of running an operation, those of its regions included.
Effects effects_of(const Operation& operation);
inline bool has_effects(const Operation& operation) { return effects_of(operation).any(); }

}  // namespace plait::ir
