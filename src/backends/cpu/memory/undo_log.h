#pragma once

#include <cstddef>
#include <vector>

#include "backends/cpu/memory/block.h"
#include "plait/base/function_ref.h"
#include "plait/base/inline_vector.h"

namespace plait::cpu {

/// Lets a call write to a variable's memory while it may still fail. Whatever writes to an array on this thread first
/// saves what it is about to replace, and unless the log is kept, its end puts all of that back.
class UndoLog {
 public:
  /// An array whose contents can be restored.
  struct Array {
    UndoLog* log;
    void* data;
    /// Its bytes, and how much more of the log it may take. With no room left, it has been saved whole.
    std::size_t size, room;

    void save(void* part, std::size_t bytes);
  };

  using Overdue = detail::FunctionRef<void(const UndoLog&)>;

  /// `overdue` is called once, when loops have spent more than `patience` cycles.
  UndoLog(double patience, Overdue overdue);
  UndoLog(const UndoLog&) = delete;
  UndoLog& operator=(const UndoLog&) = delete;
  ~UndoLog();

  void watch(void* data, std::size_t bytes);
  /// The writes stay.
  void keep();
  /// Turns `copy`, which equals the array at `data` or is that array, into what it was before the writes.
  void undo(const void* data, std::size_t bytes, void* copy) const;

  static bool is_active() { return current_ != nullptr; }
  /// For work whose length the plan could not know.
  static void spend(double cycles) {
    if (current_ == nullptr || current_->patience_ < 0) return;
    current_->patience_ -= cycles;
    if (current_->patience_ < 0) current_->overdue_(*current_);
  }
  /// The watched array that starts here, or null if there is nothing to save.
  static Array* find(const void* data);
  /// Call this before replacing all of any array.
  static void save_whole(void* data);

 private:
  /// In the log, each follows the bytes that it describes.
  struct Entry {
    void* place;
    std::size_t bytes;
  };

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local UndoLog* current_ = nullptr;

  UndoLog* outer_;
  double patience_;
  Overdue overdue_;
  detail::InlineVector<Array, 8> arrays_;
  std::vector<std::byte> parts_;
  std::vector<std::pair<Entry, Block>> wholes_;
};

}  // namespace plait::cpu
