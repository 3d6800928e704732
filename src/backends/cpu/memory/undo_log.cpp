#include "backends/cpu/memory/undo_log.h"

#include <algorithm>
#include <cstring>

namespace plait::cpu {

UndoLog::UndoLog() : outer_(std::exchange(current_, this)) {}

UndoLog::~UndoLog() {
  current_ = outer_;
  // An array is saved whole after any of its parts, so it goes back before them.
  for (const auto& [entry, copy] : wholes_) std::memcpy(entry.place, copy.data(), entry.bytes);
  for (std::size_t end = parts_.size(); end > 0;) {
    Entry entry{};
    std::memcpy(&entry, &parts_[end - sizeof(Entry)], sizeof(Entry));
    end -= sizeof(Entry) + entry.bytes;
    std::memcpy(entry.place, &parts_[end], entry.bytes);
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
