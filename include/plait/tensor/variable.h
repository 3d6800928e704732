#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plait/tensor/tensor.h"

namespace plait {

namespace detail {

class Cell;

/// What variables and generators share: a handle to state that outlives calls.
class CellHandle {
 public:
  CellHandle() = default;
  explicit CellHandle(Ref<Cell> cell) : handle_(std::move(cell)) {}

  bool defined() const { return static_cast<bool>(handle_.read()); }
  /// Equal for handles to the same state, and never used again for another.
  std::uint64_t id() const;
  Cell& cell() const;

 private:
  Handle<Cell> handle_;
};

}  // namespace detail

/// Whether `value_and_grad(model, ...)` and optimizers treat a variable as a parameter.
enum class Trainable : bool { no, yes };

/// A tensor that can be replaced: the only thing in Plait that changes. Copies refer to the same variable.
///
/// A compiled call reads all of its variables at one moment and commits all of its writes together, or none.
/// Outside one, each `value` and `assign` is atomic by itself.
class Variable : public detail::CellHandle {
 public:
  Variable() = default;
  using CellHandle::CellHandle;
  /// The type of `initial` is the variable's for life. Make variables outside compiled functions.
  explicit Variable(const Tensor& initial, Trainable trainable = Trainable::yes);
  Variable(const Variable&) = default;
  Variable(Variable&&) = default;
  /// Makes this handle refer to another variable. On a temporary that would do nothing, so it does not compile.
  Variable& operator=(const Variable&) & = default;
  Variable& operator=(Variable&&) & = default;

  /// The present value, which later assignments leave as it is.
  [[nodiscard]] Tensor value() const;
  /// Replaces the value with one of the same type.
  void assign(const Tensor& value) const;

  /// The dtype and the shape of its values, together and apart. Those of a temporary are copies.
  const Type& type() const&;
  const Type type() const&& { return type(); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const& { return type().shape; }
  Shape shape() const&& { return shape(); }
  /// True if it was made trainable and holds floats.
  bool trainable() const;
};

namespace random {

/// A seeded stream of random keys that any number of threads may draw from. Copies share the stream.
///
/// A compiled call reserves all of its draws with one atomic add, so it draws what the same ops would draw eagerly,
/// and drawing does not make it a writer. Under `Replicas::run` each replica gets different keys.
class Generator : public detail::CellHandle {
 public:
  Generator() = default;
  using CellHandle::CellHandle;
  explicit Generator(std::uint64_t seed);
  Generator(const Generator&) = default;
  Generator(Generator&&) = default;
  Generator& operator=(const Generator&) & = default;
  Generator& operator=(Generator&&) & = default;

  /// A `u64` scalar that the stream has not given before.
  Tensor next_key() const;

  /// All that a checkpoint needs to continue the stream.
  struct State {
    /// The seed, and how many keys have been given.
    std::uint64_t seed = 0;
    std::uint64_t draws = 0;
  };
  /// Reads that, and goes on from it.
  State state() const;
  void restore(State state) const;
};

}  // namespace random

/// What `snapshot` gives, in the order of its arguments.
struct Snapshot {
  /// The value of each variable, and the state of each generator.
  std::vector<Tensor> values;
  std::vector<random::Generator::State> streams;
};
/// Variables and generators at one moment, even while other threads train them. A compiled call that writes variables
/// is in it whole, with its draws, or not at all, and a stream goes on past every key that has had an effect. It waits
/// at most for a commit, and cannot be compiled.
Snapshot snapshot(std::span<const Variable> variables, std::span<const random::Generator> generators = {});

}  // namespace plait
