#include <cstdio>

#include "io/safetensors_header.h"
#include "plait/io/state.h"
#include "plait/tensor/same_bytes.h"

namespace plait::detail {
namespace {

constexpr std::string_view setting_prefix = "plait.setting.";

template <class Slot>
void require_state(std::string_view op, const StateSlots<Slot>& slots) {
  if (!slots.leaves.empty() || !slots.plain.empty()) return;
  fail(op,
       ": the tree holds no state. Its variables may have no values yet, its containers may be empty, or its pointers "
       "null");
}

void check_type(const PlainSlot& slot, const Tensor& entry, std::string_view source) {
  const bool fits =
      slot.takes_length == nullptr ? entry.rank() == 0 : entry.rank() == 1 && slot.takes_length(entry.size());
  if (fits && entry.dtype() == slot.value.dtype()) return;
  fail("load: ", source,
       " does not fit the tree, so nothing was loaded; of the wrong type: ", io::quoted_name(slot.path), " (",
       entry.type(), " for ", slot.value.type(), ")");
}

}  // namespace

NamedTensors read_slots(const StateSlots<const Tensor>& slots) {
  NamedTensors entries = read_state(slots.leaves);
  for (const PlainSlot& slot : slots.plain) {
    if (!entries.emplace(slot.path, slot.value).second) {
      fail("two leaves of the tree have the path ", io::quoted_name(slot.path));
    }
  }
  return entries;
}

void refuse_slots_in_temporary(const StateSlots<Tensor>& slots, const void* start, std::size_t bytes) {
  const auto refuse_if_within = [&](const std::string& path, const void* address) {
    if (reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(start) >= bytes) return;
    fail("load: ", io::quoted_name(path), " is a copy in a temporary, so its new value would be lost; use std::tie");
  };
  for (const PlainSlot& slot : slots.plain) refuse_if_within(slot.path, slot.address);
  for (const auto& [path, leaf] : slots.leaves) {
    if (const auto* tensor = std::get_if<Tensor*>(&leaf)) refuse_if_within(path, *tensor);
    if (const auto* position = std::get_if<data::Position*>(&leaf)) refuse_if_within(path, *position);
  }
}

void write_slots(const StateSlots<Tensor>& slots, const NamedTensors& entries, io::LoadOptions options,
                 std::string_view source) {
  require_state("load", slots);
  NamedTensors others = entries;
  for (const PlainSlot& slot : slots.plain) {
    if (const auto entry = others.extract(slot.path)) check_type(slot, entry.mapped(), source);
  }
  write_state(slots.leaves, others, options, source);

  // The files of Plait 0.1 hold no plain values and must still load, so one that is missing is only reported.
  std::string kept;
  for (const PlainSlot& slot : slots.plain) {
    const auto entry = entries.find(slot.path);
    const bool is_missing = entry == entries.end();
    if (!is_missing && slot.assign) {
      slot.assign(entry->second);
    } else if (is_missing ? !options.allow_missing : !have_same_bytes(entry->second, slot.value)) {
      kept += text(kept.empty() ? "" : ", ", io::quoted_name(slot.path), is_missing ? " (no entry)" : " (const)");
    }
  }
  if (kept.empty()) return;
  std::fputs(text("plait: these plain values were not loaded from ", source, ": ", kept, "\n").c_str(), stderr);
}

io::Safetensors to_file(const StateSlots<const Tensor>& slots, io::Metadata metadata) {
  require_state("save", slots);
  for (const auto& [path, value] : slots.settings) metadata[text(setting_prefix, path)] = value;
  return {read_slots(slots), std::move(metadata)};
}

io::Metadata from_file(const StateSlots<Tensor>& slots, io::Safetensors file, io::LoadOptions options,
                       std::string_view source) {
  write_slots(slots, file.tensors, options, source);
  std::string changed;
  for (const auto& [path, value] : slots.settings) {
    const auto saved = file.metadata.find(text(setting_prefix, path));
    if (saved == file.metadata.end() || saved->second == value) continue;
    changed += text(changed.empty() ? "" : ", ", io::quoted_name(path), " (", value, ", saved as ",
                    io::quoted_name(saved->second), ")");
  }
  if (!changed.empty()) {
    const std::string message = text("plait: these fields of a model are settings, and were not loaded from ", source,
                                     ": ", changed, ". Keep a counter in a Variable, or beside the model\n");
    std::fputs(message.c_str(), stderr);
  }
  std::erase_if(file.metadata, [](const auto& entry) { return entry.first.starts_with(setting_prefix); });
  return std::move(file.metadata);
}

}  // namespace plait::detail
