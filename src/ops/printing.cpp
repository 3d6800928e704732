#include "plait/ops/printing.h"

#include <ostream>

#include "base/array_text.h"
#include "tensor/trace.h"

namespace plait {

std::string to_string(const Tensor& x) {
  if (!x.defined()) return "(undefined tensor)";
  if (x.array().is_traced()) {
    const Tensor& primal = static_cast<const detail::Tracer&>(x.array()).primal;
    return primal.defined() ? to_string(primal) : detail::text(x.type(), " (traced)");
  }
  return detail::array_text(x.type(), host_data(x).get());
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << to_string(x); }

}  // namespace plait
