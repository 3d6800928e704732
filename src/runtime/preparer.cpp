#include "plait/runtime/preparer.h"

#include <unordered_map>
#include <utility>

#include "runtime/preparation.h"

namespace plait::detail {
namespace {

using runtime::Buffer;
using runtime::Preparation;

/// One call of `Preparation::for_weights`.
struct Use {
  std::shared_ptr<Preparation> preparation;
  /// Null in place of the recorded weights, which must not be kept alive.
  std::vector<Ref<Buffer>> operands;
  /// Which operand is which of those weights.
  std::vector<std::pair<std::size_t, std::size_t>> places;

  void repeat(std::span<const Ref<Array>> weights) const {
    std::vector<Buffer*> buffers;
    for (const Ref<Buffer>& operand : operands) buffers.push_back(operand.get());
    for (const auto& [operand, weight] : places) buffers[operand] = static_cast<Buffer*>(weights[weight].get());
    preparation->for_weights(buffers);
  }
};

class Observing {
 public:
  explicit Observing(Preparation::Observer observer) : observer_(observer) {}
  Observing(const Observing&) = delete;
  Observing& operator=(const Observing&) = delete;
  ~Observing() { Preparation::observer = outer_; }

 private:
  Preparation::Observer observer_;
  const Preparation::Observer* outer_ = std::exchange(Preparation::observer, &observer_);
};

}  // namespace

Preparer record_preparations(std::span<const Ref<Array>> weights, FunctionRef<void()> work) {
  std::unordered_map<const Array*, std::size_t> positions;
  for (std::size_t i = 0; i < weights.size(); ++i) positions.emplace(weights[i].get(), i);
  std::vector<Use> uses;
  const auto note = [&](Preparation& preparation, runtime::Buffers operands) {
    Use use{preparation.shared_from_this(), std::vector<Ref<Buffer>>(operands.size())};
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (const auto found = positions.find(operands[i]); found != positions.end()) {
        use.places.emplace_back(i, found->second);
      } else {
        use.operands[i] = Ref<Buffer>::share(operands[i]);
      }
    }
    if (!use.places.empty()) uses.push_back(std::move(use));
  };
  const Observing observing(note);
  work();
  return [recorded = std::move(uses)](std::span<const Ref<Array>> others) {
    for (const Use& use : recorded) use.repeat(others);
  };
}

}  // namespace plait::detail
