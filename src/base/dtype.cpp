#include "plait/base/dtype.h"

namespace plait {

std::string_view to_string(DType dtype) { return detail::dtype_table.at(static_cast<int>(dtype)).name; }

}  // namespace plait
