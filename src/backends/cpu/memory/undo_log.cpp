#include "backends/cpu/memory/undo_log.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace plait::cpu {

UndoLog::UndoLog(double patience, Overdue overdue)
    : outer_(std::exchange(current_, this)), patience_(patience), overdue_(overdue) {}

UndoLog::~UndoLog() {
  current_ = outer_;
  for (const Array& array : arrays_) undo(array.data, array.size, array.data);
}

void UndoLog::undo(const void* data, std::size_t bytes, void* copy) const {
  const auto put_back = [&](const Entry& entry, const void* saved) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(entry.place) - reinterpret_cast<std::uintptr_t>(data);
    if (offset < bytes) std::memcpy(static_cast<std::byte*>(copy) + offset, saved, entry.bytes);
  };
  // An array is saved whole after any of its parts, so it goes back before them.
  for (const auto& [entry, whole] : wholes_) put_back(entry, whole.data());
  for (std::size_t end = parts_.size(); end > 0;) {
    Entry entry{};
    std::memcpy(&entry, &parts_[end - sizeof(Entry)], sizeof(Entry));
    end -= sizeof(Entry) + entry.bytes;
    put_back(entry, &parts_[end]);
  }
}

void UndoLog::watch(void* data, std::size_t bytes) { arrays_.push_back({this, data, bytes, bytes}); }

void UndoLog::keep() {
  wholes_.clear();
  parts_.clear();
}

UndoLog::Array* UndoLog::find(const void* data) {
  if (current_ == nullptr) return nullptr;
  Array* const found = std::ranges::find(current_->arrays_, data, &Array::data);
  return found != current_->arrays_.end() && found->room > 0 ? found : nullptr;
}

void UndoLog::save_whole(void* data) {
  if (Array* array = find(data)) array->save(data, array->size);
}

void UndoLog::Array::save(void* part, std::size_t bytes) {
  if (room == 0) return;
  const std::size_t needed = bytes + sizeof(Entry);
  if (needed >= room) {
    Block copy(size);
    std::memcpy(copy.data(), data, size);
    log->wholes_.emplace_back(Entry{data, size}, std::move(copy));
    room = 0;
    return;
  }
  std::vector<std::byte>& parts = log->parts_;
  const Entry entry{part, bytes};
  parts.reserve(512);
  parts.resize(parts.size() + needed);
  std::memcpy(&parts[parts.size() - needed], part, bytes);
  std::memcpy(&parts[parts.size() - sizeof(Entry)], &entry, sizeof(Entry));
  room -= needed;
}

}  // namespace plait::cpu
