#pragma once

#include <string_view>

namespace plait::detail {

/// For work on the host that no program can hold, such as reading a file or drawing from a queue. A traced body would
/// do it once, and every later call would reuse the outcome, so there this throws in the name of `call`.
void refuse_while_tracing(std::string_view call);

}  // namespace plait::detail
