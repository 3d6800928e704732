#include <cstdio>
#include <cstring>

#include "io/safetensors_header.h"
#include "plait/io/state.h"

namespace plait::detail {
namespace {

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

bool are_equal(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() &&
         (a.size() == 0 || std::memcmp(host_data(a).get(), host_data(b).get(), a.type().bytes()) == 0);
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

NamedTensors read_slots_to_save(const StateSlots<const Tensor>& slots) {
  require_state("save", slots);
  return read_slots(slots);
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
    } else if (is_missing ? !options.allow_missing : !are_equal(entry->second, slot.value)) {
      kept += text(kept.empty() ? "" : ", ", io::quoted_name(slot.path), is_missing ? " (no entry)" : " (const)");
    }
  }
  if (kept.empty()) return;
  std::fputs(text("plait: these plain values were not loaded from ", source, ": ", kept, "\n").c_str(), stderr);
}

}  // namespace plait::detail
