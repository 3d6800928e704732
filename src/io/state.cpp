#include "plait/io/state.h"

#include <algorithm>
#include <map>

#include "io/fit.h"
#include "io/safetensors_header.h"
#include "plait/io/imported.h"
#include "plait/tensor/host_call.h"
#include "plait/transforms/jit.h"

namespace plait::detail {
namespace {

using random::Generator;
using NamedVariables = std::map<std::string, Variable>;

/// The leaves by path, sorted by kind, with each variable and generator once.
template <class Slot>
struct State {
  NamedVariables variables;
  std::map<std::string, Generator> generators;
  std::map<std::string, Slot*> tensors;
  std::map<std::string, PositionSlot<Slot>*> positions;
  std::map<std::string, Type> types;
  /// From the later paths of a variable or generator to its first.
  std::map<std::string, std::string> aliases;

  explicit State(const StateLeaves<Slot>& leaves) {
    for (const auto& leaf : leaves) std::visit([&](const auto& value) { add(leaf.first, value); }, leaf.second);
  }

 private:
  void add(const std::string& path, const Variable& variable) {
    if (is_first(path, variable.id())) variables[claim(path, variable.type())] = variable;
  }
  void add(const std::string& path, const Generator& generator) {
    if (is_first(path, generator.id())) generators[claim(path, {u64, {2}})] = generator;
  }
  void add(const std::string& path, Slot* tensor) { tensors[claim(path, tensor->type())] = tensor; }
  void add(const std::string& path, PositionSlot<Slot>* position) { positions[claim(path, {i64, {2}})] = position; }

  bool is_first(const std::string& path, std::uint64_t id) {
    const auto [first, is_new] = first_paths_.try_emplace(id, path);
    if (!is_new) aliases[path] = first->second;
    return is_new;
  }

  const std::string& claim(const std::string& path, const Type& type) {
    if (!types.emplace(path, type).second) fail("two leaves of the tree have the path ", io::quoted_name(path));
    return path;
  }

  std::map<std::uint64_t, std::string> first_paths_;
};

template <class Value>
std::vector<Value> values_of(const std::map<std::string, Value>& named) {
  std::vector<Value> values;
  values.reserve(named.size());
  for (const auto& [path, value] : named) values.push_back(value);
  return values;
}

/// Entries with one kind of fault, of which a message shows the first few.
class Faults {
 public:
  explicit Faults(std::string_view kind) : kind_(kind) {}

  void add(const std::string& entry) {
    if (++count_ <= shown) list_ += (count_ == 1 ? "" : ", ") + entry;
  }
  std::string summary() const {
    if (count_ == 0) return "";
    return text("; ", kind_, ": ", list_, count_ > shown ? text(" and ", count_ - shown, " more") : "");
  }

 private:
  static constexpr int shown = 20;
  std::string_view kind_;
  std::string list_;
  int count_ = 0;
};

}  // namespace

void check_fit(const std::map<std::string, Type>& types, const NamedTensors& entries, io::LoadOptions options,
               std::string_view source) {
  const auto is_wanted = [&](const auto& entry) { return types.contains(entry.first); };
  if (!types.empty() && !entries.empty() && std::ranges::none_of(entries, is_wanted)) {
    // Loading part of a file is one thing, but nobody means to load none of it.
    options = {};
  }
  Faults missing("missing");
  Faults extra("extra");
  Faults misshapen("of the wrong type");
  for (const auto& [path, type] : types) {
    const auto entry = entries.find(path);
    if (entry == entries.end()) {
      if (!options.allow_missing) missing.add(io::quoted_name(path));
    } else if (entry->second.type() != type) {
      misshapen.add(text(io::quoted_name(path), " (", entry->second.type(), " for ", type, ")"));
    }
  }
  for (const auto& entry : entries) {
    if (!options.allow_extra && !types.contains(entry.first)) extra.add(io::quoted_name(entry.first));
  }
  const std::string faults = missing.summary() + extra.summary() + misshapen.summary();
  if (!faults.empty()) fail("load: ", source, " does not fit the tree, so nothing was loaded", faults);
}

NamedTensors read_state(const StateLeaves<const Tensor>& leaves) {
  const State state(leaves);
  const Snapshot moment = plait::snapshot(values_of(state.variables), values_of(state.generators));
  NamedTensors entries;
  for (std::size_t i = 0; const auto& [path, variable] : state.variables) entries[path] = moment.values[i++];
  for (std::size_t i = 0; const auto& [path, generator] : state.generators) {
    const auto [seed, draws] = moment.streams[i++];
    entries[path] = tensor({seed, draws});
  }
  for (const auto& [path, slot] : state.tensors) entries[path] = *slot;
  for (const auto& [path, position] : state.positions) entries[path] = tensor({position->epoch, position->index});
  return entries;
}

void write_state(const StateLeaves<Tensor>& leaves, const NamedTensors& stored, io::LoadOptions options,
                 std::string_view source) {
  // A compiled call is one transaction.
  static const auto commit = jit_pure("io.commit", [](const NamedVariables& variables, const NamedTensors& values) {
    for (const auto& [path, value] : values) variables.at(path).assign(value);
  });
  refuse_while_tracing("load");
  const State state(leaves);
  NamedTensors entries = upgrade_imported(leaves, stored);
  // The writer may have seen a tied variable first under another of its paths.
  for (const auto& [alias, first] : state.aliases) {
    if (entries.contains(first) || !entries.contains(alias)) continue;
    entries[first] = entries.extract(alias).mapped();
  }
  check_fit(state.types, entries, options, source);
  NamedTensors values = entries;
  std::erase_if(values, [&](const auto& entry) { return !state.variables.contains(entry.first); });
  commit(state.variables, values);
  for (const auto& [path, value] : entries) {
    if (const auto generator = state.generators.find(path); generator != state.generators.end()) {
      const auto words = value.to_vector<std::uint64_t>();
      generator->second.restore({words[0], words[1]});
    } else if (const auto slot = state.tensors.find(path); slot != state.tensors.end()) {
      *slot->second = value;
    } else if (const auto position = state.positions.find(path); position != state.positions.end()) {
      const auto words = value.to_vector<std::int64_t>();
      *position->second = {words[0], words[1]};
    }
  }
}

}  // namespace plait::detail
