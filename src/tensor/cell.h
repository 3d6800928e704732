#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "base/hash.h"
#include "plait/tensor/variable.h"
#include "runtime/backend.h"

namespace plait::detail {

/// The state behind a variable or a generator, or a stand-in for it. A traced body gets stand-ins for its arguments,
/// which tells the trace whether it reached some state as an argument or as a capture.
class Cell : public Counted {
 public:
  explicit Cell(Ref<Cell> original) : original_(std::move(original)), state_(original_->state_), id_(original_->id_) {}

  /// Orders all cells. Locks are taken in this order.
  std::uint64_t id() const { return id_; }
  /// What this stands in for, or null.
  Cell* original() const { return original_.get(); }

  template <class State>
  State& state() const {
    return static_cast<State&>(*state_);
  }

  /// For `tensor/labelling.h`: a variable's layer, and how much the path that it came from counts.
  std::atomic<std::uint16_t> layer = 0;
  std::atomic<int> path_rank = 0;

 protected:
  Cell();

 private:
  Ref<Cell> original_;
  Cell* state_;
  std::uint64_t id_;
};

/// Whether a reader lets later ones borrow the value until the next commit: see `read_set.h`.
enum class Bias : bool { unchanged, to_readers };

/// Shared by readers for the moment in which they copy a pointer, and exclusive during a commit. A waiting commit
/// keeps new readers out, which `std::shared_mutex` does not promise. Commits hold the write lock before they come
/// here.
class CommitLock {
 public:
  void lock_shared(Bias bias);
  void unlock_shared();
  /// Returns whether it was biased to readers, some of whom may still have borrowed the value.
  [[nodiscard]] bool lock();
  void unlock();

  bool allows_borrowing() const { return (state_.load() & (biased | committing)) == biased; }

 private:
  static constexpr std::uint32_t committing = 1U << 31, biased = 1U << 30;
  std::atomic<std::uint32_t> state_ = 0;
};

struct VariableState final : Cell {
  VariableState(Ref<runtime::Buffer> initial, bool is_trainable)
      : type(initial->type()), trainable(is_trainable), value(std::move(initial)) {
    value->keep_copies();
  }

  const Type type;
  const bool trainable;
  /// Held by a writer from before it reads until it has committed.
  std::mutex write_mutex;
  CommitLock lock;
  Ref<runtime::Buffer> value;
  /// The id of the transport whose ranks are known to hold this same value, or 0.
  std::atomic<std::uint64_t> agreed_by = 0;
};

struct GeneratorState final : Cell {
  explicit GeneratorState(std::uint64_t initial_seed) : seed(initial_seed) {}

  /// Mixing puts the streams of nearby seeds far apart.
  std::uint64_t key_of(std::uint64_t draw) const { return mix(seed.load() + golden_step) + draw; }
  /// The first of `count` consecutive keys.
  std::uint64_t reserve(std::uint64_t count) { return key_of(draws.fetch_add(count)); }
  /// Where a resumed run goes on: before the latest draws if those have had no effect yet, but after all others.
  random::Generator::State committed_state();

  std::atomic<std::uint64_t> seed;
  std::atomic<std::uint64_t> draws = 0;
  /// The draws of writers that have yet to commit, by their numbers. Calls that write nothing never come here.
  struct Draws {
    std::uint64_t first, count;
    friend bool operator==(const Draws&, const Draws&) = default;
  };
  std::vector<Draws> uncommitted;
  std::mutex uncommitted_mutex;
};

}  // namespace plait::detail
