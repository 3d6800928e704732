#include "plait/io/imported.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>

namespace plait::detail {
namespace {

/// Variables outlive their model and ids are never used again, so nothing is removed. A file that is imported again
/// adds only its ids.
std::mutex mutex;
std::set<Imported> distinct;
std::map<std::uint64_t, const Imported*> by_id;

const Imported* facts_of(const Variable& variable) {
  const std::scoped_lock lock(mutex);
  const auto found = by_id.find(variable.id());
  return found == by_id.end() ? nullptr : found->second;
}

using Changes = std::map<std::string, const Imported*, std::less<>>;

/// The imported variables, by name, that the tree's old checkpoints differ in. An optimizer that is loaded without its
/// model may belong to any import.
Changes changes_in(const StateLeaves<Tensor>& leaves) {
  Changes changes;
  const auto note = [&](const Imported* facts) {
    if (facts != nullptr && (facts->is_new || facts->changed_role)) changes[facts->name] = facts;
  };
  bool has_model = false;
  for (const auto& [path, leaf] : leaves) {
    const auto* variable = std::get_if<Variable>(&leaf);
    if (variable == nullptr) continue;
    note(facts_of(*variable));
    has_model = has_model || variable->trainable();
  }
  if (has_model) return changes;
  const std::scoped_lock lock(mutex);
  for (const Imported& facts : distinct) note(&facts);
  return changes;
}

/// A path as the text around the name of a changed variable.
struct Mention {
  std::string before, after;
  const Imported* facts;
};

/// The longest such name at the end of `path`, before `after`.
std::optional<Mention> mention_in(std::string_view path, const Changes& changes, std::string_view after = "") {
  if (!path.ends_with(after)) return std::nullopt;
  path.remove_suffix(after.size());
  for (std::size_t start = 0;; ++start) {
    if (const auto found = changes.find(path.substr(start)); found != changes.end()) {
      return Mention{std::string(path.substr(0, start)), std::string(after), found->second};
    }
    if (start = path.find('.', start); start == std::string_view::npos) return std::nullopt;
  }
}

/// The same, if `path` is what an optimizer or a `WeightAverage` keeps about that variable.
std::optional<Mention> training_state_in(std::string_view path, const Changes& changes) {
  for (const std::string_view slot : {".first_moment", ".second_moment", ".accumulated", ""}) {
    std::optional<Mention> found = mention_in(path, changes, slot);
    if (found && found->before.find(slot.empty() ? "averages." : "slots.") != std::string::npos) return found;
  }
  return std::nullopt;
}

}  // namespace

void note_imported(const Variable& variable, const Imported& facts) {
  if (!facts.is_transposed && !facts.is_new && !facts.changed_role) return;
  const std::scoped_lock lock(mutex);
  by_id[variable.id()] = &*distinct.insert(facts).first;
}

void copy_imported(const Variable& original, const Variable& copy) {
  if (const Imported* facts = facts_of(original)) note_imported(copy, *facts);
}

bool is_transposed_import(const Variable& variable) {
  const Imported* facts = facts_of(variable);
  return facts != nullptr && facts->is_transposed;
}

NamedTensors upgrade_imported(const StateLeaves<Tensor>& leaves, NamedTensors entries) {
  const Changes changes = changes_in(leaves);
  if (changes.empty()) return entries;
  std::set<std::string> paths;
  std::set<std::uint64_t> seen;
  for (const auto& [path, leaf] : leaves) {
    paths.insert(path);
    const auto* variable = std::get_if<Variable>(&leaf);
    if (variable == nullptr || !seen.insert(variable->id()).second || entries.contains(path)) continue;
    const Imported* facts = facts_of(*variable);
    const bool is_new = facts != nullptr && facts->is_new;
    const std::optional<Mention> found = is_new ? mention_in(path, changes) : training_state_in(path, changes);
    if (!found) continue;
    const auto source = entries.find(found->before + found->facts->split_from + found->after);
    entries[path] = source != entries.end() ? source->second : variable->value();
  }
  std::erase_if(entries, [&](const auto& entry) {
    return !paths.contains(entry.first) && training_state_in(entry.first, changes);
  });
  return entries;
}

}  // namespace plait::detail
