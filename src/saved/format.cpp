#include "saved/format.h"

#include <charconv>
#include <set>

#include "base/lists.h"
#include "io/safetensors_header.h"
#include "ir/control.h"
#include "ir/parse.h"
#include "plait/saved/saved_function.h"
#include "transforms/mismatch.h"

namespace plait::detail {
namespace {

using io::quoted_name;

constexpr const char* version_key = "plait.format";

std::string key_of(std::size_t signature, std::string_view field) { return text("signature.", signature, ".", field); }

void check_names(std::string_view kind, const std::vector<std::string>& names, std::size_t count) {
  if (names.size() != count) fail("a signature has ", count, " ", kind, "s, but there are names for ", names.size());
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) fail("two ", kind, "s have the name ", quoted_name(name));
  }
}

void check_signatures(const SavedContents& contents) {
  if (contents.signatures.empty()) fail("a saved function needs at least one signature");
  std::set<std::string> seen;
  for (const Closure& signature : contents.signatures) {
    check_names("input", contents.inputs, signature.inputs);
    check_names("output", contents.outputs, signature.outputs);
    const std::string inputs = describe(input_types(signature));
    if (!seen.insert(inputs).second) fail("two signatures take (", inputs, "), so no call could choose between them");
  }
}

/// What the shape rules leave to the transforms and the back ends.
void check_traceable(const ir::Program& program) {
  for (const ir::Instruction& instruction : program.instructions()) {
    const bool lacks_body = instruction.op() == ir::Op::call && ir::CallRules::of(instruction.operation).kernel_only;
    if (lacks_body || instruction.op() == ir::Op::callback) ir::require_bodies(program, "a saved file");
    for (const ir::ProgramPtr& region : instruction.operation.regions) check_traceable(*region);
  }
}

class Encoder {
 public:
  explicit Encoder(const SavedContents& contents) {
    file.metadata[version_key] = text(SavedFunction::format_version);
    add_list("input", contents.inputs);
    add_list("output", contents.outputs);
    file.tensors = read_state(
        join(state_leaves<const Tensor>(contents.variables), state_leaves<const Tensor>(contents.generators)));
    for (const auto& [name, variable] : contents.variables) {
      add_kind(name, variable.trainable() ? "trainable" : "untrainable");
      state_names_[variable.id()] = name;
    }
    for (const auto& [name, generator] : contents.generators) {
      add_kind(name, "generator");
      state_names_[generator.id()] = name;
    }
    for (const auto& [name, constant] : contents.constants) {
      add_kind(name, "constant");
      constant_names_[&constant.array()] = name;
      file.tensors[name] = constant;
    }
    for (std::size_t i = 0; i < contents.signatures.size(); ++i) add_signature(i, contents.signatures[i]);
  }

  io::Safetensors file;

 private:
  void add_list(const std::string& key, const std::vector<std::string>& items) {
    for (std::size_t i = 0; i < items.size(); ++i) file.metadata[text(key, ".", i)] = items[i];
  }

  void add_kind(const std::string& name, const std::string& kind) {
    if (!file.metadata.emplace("tensor." + name, kind).second) fail("two weights have the name ", quoted_name(name));
  }

  void add_signature(std::size_t index, const Closure& signature) {
    const std::string& program = file.metadata[key_of(index, "program")] = to_string(*signature.program);
    check_traceable(*signature.program);
    ir::parse(program);  // What the reader would refuse is better refused now.
    if (signature.replicas) file.metadata[key_of(index, "replicas")] = text(*signature.replicas);
    add_list(key_of(index, "constant"),
             each(signature.captures, [&](const Tensor& constant) { return constant_names_.at(&constant.array()); }));
    add_list(key_of(index, "variable"),
             each(signature.variables, [&](const auto& use) { return state_names_.at(use.variable.id()); }));
    add_list(key_of(index, "written"),
             each(signature.variables, [](const auto& use) { return text(use.written ? 1 : 0); }));
    add_list(key_of(index, "generator"),
             each(signature.generators, [&](const auto& use) { return state_names_.at(use.generator.id()); }));
    add_list(key_of(index, "draws"), each(signature.generators, [](const auto& use) { return text(use.draws); }));
  }

  std::map<std::uint64_t, std::string> state_names_;
  std::map<const Array*, std::string> constant_names_;
};

class Decoder {
 public:
  explicit Decoder(io::Safetensors file) : unread_(std::move(file.metadata)) {
    if (!unread_.contains(version_key)) fail("it holds tensors but no function; write it with save_function");
    if (const std::uint64_t version = take_number(version_key);
        version < 1 || version > SavedFunction::format_version) {
      fail("its format version is ", version, ", and this Plait reads versions 1 to ", SavedFunction::format_version);
    }
    contents.inputs = take_list("input");
    contents.outputs = take_list("output");
    for (const auto& [name, value] : file.tensors) add_tensor(name, value);
    for (std::size_t i = 0; unread_.contains(key_of(i, "program")); ++i) add_signature(i);
    if (!unread_.empty()) fail("the metadata key ", quoted_name(unread_.begin()->first), " is no part of the format");
  }

  SavedContents contents;

 private:
  std::string take(const std::string& key) {
    auto entry = unread_.extract(key);
    if (!entry) fail("the metadata key ", quoted_name(key), " is missing");
    return std::move(entry.mapped());
  }

  std::uint64_t take_number(const std::string& key, std::uint64_t most = UINT64_MAX) {
    const std::string digits = take(key);
    std::uint64_t number = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (digits != text(number) || number > most) {
      fail(key, " must be a number from 0 to ", most, ", but is ", quoted_name(digits));
    }
    return number;
  }

  std::vector<std::string> take_list(const std::string& key) {
    std::vector<std::string> items;
    while (auto item = unread_.extract(text(key, ".", items.size()))) items.push_back(std::move(item.mapped()));
    return items;
  }

  /// The entries of `table` that the list at `key` names.
  template <class T>
  std::vector<T> take_all(const std::string& key, const std::map<std::string, T>& table) {
    return each(take_list(key), [&](const std::string& name) {
      if (!table.contains(name)) fail(key, " names ", quoted_name(name), ", which is missing or of another kind");
      return table.at(name);
    });
  }

  void add_tensor(const std::string& name, const Tensor& value) {
    const std::string kind = take("tensor." + name);
    if (kind == "constant") {
      contents.constants[name] = value;
    } else if (kind == "trainable" || kind == "untrainable") {
      contents.variables[name] = Variable(value, kind == "trainable" ? Trainable::yes : Trainable::no);
    } else if (kind == "generator") {
      const std::map<std::string, random::Generator> made = {{name, random::Generator(0)}};
      io::load_state(made, {{name, value}});
      contents.generators.insert(*made.begin());
    } else {
      fail(quoted_name(name), " is of the unknown kind ", quoted_name(kind));
    }
  }

  void add_signature(std::size_t index) {
    const auto key = [&](std::string_view field) { return key_of(index, field); };
    Closure signature{ir::parse(take(key("program"))), contents.inputs.size(), contents.outputs.size()};
    check_traceable(*signature.program);
    if (unread_.contains(key("replicas")))
      signature.replicas = static_cast<int>(take_number(key("replicas"), INT32_MAX));

    signature.captures = take_all(key("constant"), contents.constants);
    std::vector<Type> hidden = types_of(signature.captures);
    std::vector<Type> written;
    for (const Variable& variable : take_all(key("variable"), contents.variables)) {
      const bool is_written = take_number(text(key("written"), ".", signature.variables.size()), 1) == 1;
      signature.variables.push_back({variable, is_written});
      hidden.push_back(variable.type());
      if (is_written) written.push_back(variable.type());
    }
    for (const random::Generator& generator : take_all(key("generator"), contents.generators)) {
      signature.generators.push_back({generator, take_number(text(key("draws"), ".", signature.generators.size()))});
      hidden.push_back({u64, {}});
    }

    const auto ends_with = [](const std::vector<Type>& types, std::size_t count, const std::vector<Type>& last) {
      return types.size() == count + last.size() && rest(types, count) == last;
    };
    if (!ends_with(signature.program->parameter_types(), signature.inputs, hidden) ||
        !ends_with(signature.program->result_types(), signature.outputs, written)) {
      fail("the program of signature ", index, " does not fit its inputs, outputs and weights");
    }
    contents.signatures.push_back(std::move(signature));
  }

  io::Metadata unread_;
};

}  // namespace

std::vector<Type> input_types(const Closure& signature) {
  return part(signature.program->parameter_types(), 0, signature.inputs);
}

std::vector<Type> output_types(const Closure& signature) {
  return part(signature.program->result_types(), 0, signature.outputs);
}

io::Safetensors encode(const SavedContents& contents) {
  check_signatures(contents);
  return Encoder(contents).file;
}

SavedContents decode(io::Safetensors file) {
  SavedContents contents = Decoder(std::move(file)).contents;
  check_signatures(contents);
  return contents;
}

}  // namespace plait::detail
