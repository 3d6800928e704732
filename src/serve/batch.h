#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plait/serve/batcher.h"

// Putting requests' rows together, and cutting their results apart. Both are copies on the host, which compile nothing.
namespace plait::detail {

/// One request's input in host memory.
struct HostRows {
  std::int64_t count = 0;
  InlineVector<std::shared_ptr<const void>, 4> columns;
};

/// The rows of `parts` in order, on `device`. Copies of the last row make up `size`, as it is known to be valid.
std::vector<Tensor> join_rows(const Layout& layout, std::span<const HostRows* const> parts, std::int64_t size,
                              Device device);

/// The output of a batch in host memory.
class BatchOutput {
 public:
  /// Waits for the device. Throws unless each tensor has `size` rows.
  BatchOutput(Element output, std::int64_t size);

  /// A copy of some rows, so that a result does not keep its whole batch alive.
  Element rows(std::int64_t first, std::int64_t count) const;

 private:
  Element output_;
  std::vector<std::shared_ptr<const void>> columns_;
};

/// How a batch ended, shared by its requests.
struct Outcome {
  std::optional<BatchOutput> output;
  std::int64_t version = 0;
  std::exception_ptr error;
  bool failed_a_check = false;
  /// Whether it was recorded, and so did not compile what the next batch of its size needs.
  bool compiled_apart = false;
};

}  // namespace plait::detail
