#pragma once

#include <span>

#include "base/sharded.h"
#include "plait/base/function_ref.h"
#include "plait/base/inline_vector.h"
#include "tensor/cell.h"

// The plain way to read variables at one moment is to lock each and count a reference to its value. That writes to
// memory which all readers share, so a compiled call borrows the values where it can: it copies the pointers under the
// lock of its own thread's shard, and lists itself there. They are its hazard pointers.
//
// A commit first shuts new readers out of its variables. If any of them is biased to readers, it then visits each
// shard and counts references on behalf of the calls that it finds. From there on the counts tell it who holds a value,
// as if nothing had been borrowed. A commit ends the bias, and the next compiled call that reads restores it, so a
// variable that no such call reads costs its writers nothing.
namespace plait::detail {

/// How a call uses a variable.
struct VariableUse {
  VariableState* variable;
  bool written;
};

class ReadSet;

/// The head of a shard's list.
struct Borrowers {
  ReadSet* first = nullptr;
};

/// The values at one moment of the variables that a call only reads. They stay alive and unchanged while it lives.
class ReadSet {
 public:
  explicit ReadSet(std::span<const VariableUse> uses) : uses_(uses), values_(uses.size()), lock_order_(uses.size()) {}
  ReadSet(const ReadSet&) = delete;
  ReadSet& operator=(const ReadSet&) = delete;
  ~ReadSet();

  /// Reads the plain way, and calls `while_reading` before anyone can commit.
  void read_locked(FunctionRef<void()> while_reading, Bias bias = Bias::unchanged);
  /// Borrows the values if every variable is biased to readers, and otherwise reads the plain way and biases them.
  void borrow();

  runtime::Buffer& operator[](std::size_t use) const { return *values_[use]; }

  /// Turns all that is borrowed, on any thread, into counted references.
  static void count_all_borrowed();

 private:
  bool try_to_borrow();
  void count_references();

  std::span<const VariableUse> uses_;
  /// Those of written variables mean nothing.
  InlineVector<runtime::Buffer*, 32> values_;
  /// Made beforehand, so that reading cannot fail while the caller holds write locks.
  InlineVector<VariableState*, 32> lock_order_;
  /// Where it was listed, if it borrowed. That shard's lock then guards the rest.
  Sharded<Borrowers>::Shard* shard_ = nullptr;
  ReadSet* next_ = nullptr;
  bool is_counted_ = false;
};

}  // namespace plait::detail
