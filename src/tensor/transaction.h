#pragma once

#include <span>
#include <string>

#include "plait/base/function_ref.h"
#include "plait/base/inline_vector.h"
#include "tensor/read_set.h"

namespace plait::detail {

/// One call's use of its variables: they are read at one moment, and the writes are committed together or not at all.
class Transaction final : public runtime::Donor {
 public:
  using Use = VariableUse;

  /// While one lives, a transaction of this thread that would write throws. A host callback runs within a call that
  /// holds write locks, so waiting for another could last for ever, and its write would outlive a call that fails.
  class NoWrites {
   public:
    explicit NoWrites(const std::string& callback);
    NoWrites(const NoWrites&) = delete;
    NoWrites& operator=(const NoWrites&) = delete;
    ~NoWrites();

   private:
    const std::string* outer_;
  };

  /// Takes the write lock of each written variable, and reads them all. The variables are distinct.
  explicit Transaction(std::span<const Use> uses) : Transaction(uses, [] {}) {}
  /// Also calls `while_reading`, during which nobody commits to any of them.
  Transaction(std::span<const Use> uses, FunctionRef<void()> while_reading);
  /// For a compiled call, whose parameters they are from `first_parameter` on. It borrows those that it only reads.
  Transaction(std::span<const Use> uses, std::size_t first_parameter);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  runtime::Buffer& value(std::size_t use) const {
    return uses_[use].written ? *uses_[use].variable->value : read_[use];
  }

  /// Swaps in one value for each written variable, in order. The caller gets the old ones, to drop outside the locks.
  void commit(std::span<Ref<runtime::Buffer>> values);
  /// After `commit`: keeps the same values as another replica computed them, so that it needs no transfer next time.
  void add_copies(std::span<Ref<runtime::Buffer>> values);

  void begin_commit() override;
  bool may_overwrite(std::size_t parameter) const override;
  void suspend_commit(OldContents old_contents) override;

 private:
  void lock_written();
  void drop_stale_copies();

  std::span<const Use> uses_;
  std::size_t first_parameter_ = 0;
  /// In the order of the ids.
  InlineVector<VariableState*> written_;
  ReadSet read_;
  bool committing_ = false;
  /// The values that a back end may have overwritten, or whose copies it may have.
  mutable InlineVector<runtime::Buffer*> donated_;
};

/// One call's draws from its generators. Those of a writer stay out of snapshots until it commits, unless a later
/// draw has had its effect already.
class Reservation {
 public:
  explicit Reservation(std::span<const Transaction::Use> uses) : uses_(uses) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { settle(); }

  /// The first of `count` consecutive keys.
  std::uint64_t draw(GeneratorState& stream, std::uint64_t count);
  /// Call this after the commit and before the transaction ends, so that readers see both or neither.
  void settle();

 private:
  struct Held {
    GeneratorState* stream;
    GeneratorState::Draws draws;
  };

  std::span<const Transaction::Use> uses_;
  InlineVector<Held> held_;
};

}  // namespace plait::detail
