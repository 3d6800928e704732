#include "plait/tensor/host_call.h"

#include "tensor/trace.h"

namespace plait::detail {

void refuse_while_tracing(std::string_view call) {
  if (!is_staging()) return;
  fail(call, ": ", Trace::current()->function(), " is being traced, so this would happen once and not in each call. ",
       "Call it outside and pass in what it gives, or within eagerly if once is enough");
}

}  // namespace plait::detail
