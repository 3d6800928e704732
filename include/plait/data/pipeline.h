#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "plait/tensor/tree.h"

namespace plait::data {

/// The size of a dataset that never ends.
inline constexpr std::int64_t endless = std::numeric_limits<std::int64_t>::max();

/// Names one element of a dataset. It is all that an iterator needs to resume.
struct Position {
  /// Each epoch is shuffled and augmented differently.
  std::int64_t epoch = 0;
  /// How many elements of the epoch come before it.
  std::int64_t index = 0;
  PLAIT_FIELDS(epoch, index);

  friend bool operator==(const Position&, const Position&) = default;
};

}  // namespace plait::data

// The part of a dataset that does not depend on the C++ type of its elements.
namespace plait::detail {

/// A tree with its type erased.
struct Element {
  std::vector<Tensor> tensors;
  /// A tree of the right structure, whose own tensors do not count.
  std::shared_ptr<const void> structure;

  template <class Tree>
  static Element of(Tree tree) {
    return {tensors_of(tree), std::make_shared<const Tree>(std::move(tree))};
  }
  template <class Tree>
  Tree as() const {
    return with_tensors(*static_cast<const Tree*>(structure.get()), tensors);
  }
};

class EpochCounter;
class Stage;

/// A chain of stages, with how to run them.
class Pipeline {
 public:
  /// Also gets a number that stands for the element's position.
  using Mapper = std::function<Element(const Element&, std::uint64_t)>;

  explicit Pipeline(Element rows);

  /// Functions of one type and one `identity` share a count of epochs. With a `seed`, the function is a random one.
  Pipeline map(Mapper function, std::uint64_t identity, int threads, std::optional<std::uint64_t> seed) const;
  Pipeline shuffle(std::int64_t buffer_size, std::uint64_t seed, bool each_epoch) const;
  Pipeline batch(std::int64_t size, bool keep_remainder) const;
  Pipeline repeat(std::int64_t count) const;
  Pipeline shard(std::int64_t count, std::int64_t index) const;
  Pipeline take(std::int64_t count) const;
  Pipeline prefetch(std::int64_t count) const;

  std::int64_t size() const;
  /// The rows in a full batch, or 0 before `batch`.
  std::int64_t batch_size() const { return batch_size_; }

 private:
  friend class Cursor;

  Pipeline then(std::shared_ptr<const Stage> stage) const;
  void count_epochs();
  void count_epochs_apart(std::uint64_t key);

  std::shared_ptr<const Stage> stage_;
  /// Null while all epochs are alike.
  std::shared_ptr<EpochCounter> epochs_;
  bool endless_ = false;
  std::int64_t batch_size_ = 0;
  /// How many background threads compute how many elements ahead of the consumer.
  int threads_ = 0;
  std::int64_t lookahead_ = 0;
};

/// What tells a function from others of its type. The type of a lambda already says where it was written.
template <class F>
std::uint64_t identity_of(const F& /*function*/) {
  return 0;
}
template <class F>
std::uint64_t identity_of(F* function) {
  return reinterpret_cast<std::uintptr_t>(function);
}
#ifdef __cpp_rtti
template <class Signature>
std::uint64_t identity_of(const std::function<Signature>& function) {
  const auto* pointer = function.template target<Signature*>();
  return pointer != nullptr ? identity_of(*pointer) : function.target_type().hash_code();
}
#endif

/// Hands out the elements of a pipeline in order, to any number of threads.
class Cursor {
 public:
  /// With no `start`, it begins the pipeline's next epoch.
  Cursor(const Pipeline& pipeline, std::optional<data::Position> start);

  std::optional<Element> next() const;
  data::Position position() const;

 private:
  class Queue;
  std::shared_ptr<Queue> queue_;
};

/// Stops the compilation for a tree whose rows could not be cut or stacked.
struct OnlyTensors : TreeVisitor {
  template <class Leaf>
  void leaf(const Leaf& /*leaf*/) {
    static_assert(std::same_as<Leaf, Tensor>, "every leaf of a dataset's examples must be a Tensor");
  }
};
template <class Tree>
void require_only_tensors(const Tree* tree = nullptr) {
  if (OnlyTensors visitor; tree != nullptr) walk(*tree, visitor);
}

}  // namespace plait::detail
