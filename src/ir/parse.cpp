// The inverse of print.cpp, which shows the format.

#include "ir/parse.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "ir/control.h"
#include "plait/base/error.h"
#include "plait/base/stack.h"

namespace plait::ir {
namespace {

/// The enumerator, among the first `count`, whose `to_string` is `name`.
template <class Enum>
std::optional<Enum> named(std::string_view name, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

/// Reads the tokens of one line at a time. Lines with nothing but a comment are skipped.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : unread_(text) {}

  int line_number() const { return line_number_; }
  bool at_line_end() const { return line_.empty() || line_.front() == '#'; }
  bool at(std::string_view token) const { return line_.starts_with(token); }

  void next_line() {
    if (!at_line_end()) refuse("the end of the line");
    while (at_line_end() && !unread_.empty()) {
      line_ = unread_.substr(0, unread_.find('\n'));
      unread_.remove_prefix(std::min(unread_.size(), line_.size() + 1));
      ++line_number_;
      advance(0);
    }
  }

  bool accept(std::string_view token) {
    if (!at(token)) return false;
    advance(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(detail::text('"', token, '"'));
  }

  template <class Integer>
  std::optional<Integer> accept_integer() {
    Integer value = 0;
    const auto [end, error] = std::from_chars(line_.data(), line_.data() + line_.size(), value);
    if (error == std::errc::invalid_argument) return std::nullopt;
    if (error != std::errc()) refuse("a smaller number");
    advance(end - line_.data());
    return value;
  }

  template <class Enum>
  std::optional<Enum> accept_name(std::size_t count) {
    const std::string_view word = line_.substr(0, line_.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_"));
    const std::optional<Enum> found = named<Enum>(word, count);
    if (found) advance(word.size());
    return found;
  }

  std::string quoted() {
    std::size_t end = 1;
    while (end < line_.size() && line_[end] != '"') end += line_[end] == '\\' ? 2 : 1;
    const auto json = nlohmann::json::parse(line_.substr(0, end + 1), nullptr, /*allow_exceptions=*/false);
    if (!json.is_string()) refuse("a JSON string");
    advance(end + 1);
    return json.get<std::string>();
  }

  template <class T>
  T required(std::optional<T> found, std::string_view what) const {
    if (!found) refuse(what);
    return *found;
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    if (at_line_end()) fail("expected ", expected, ", but the line ends");
    fail("expected ", expected, " at \"", line_.substr(0, 40), '"');
  }

 private:
  void advance(std::size_t count) {
    line_.remove_prefix(std::min(line_.find_first_not_of(" \t\r", count), line_.size()));
  }

  std::string_view unread_, line_;
  int line_number_ = 0;
};

/// The number after a "%".
using Label = std::uint32_t;

struct Declaration {
  Label label = 0;
  Type type;
};
using Declarations = std::vector<Declaration>;

/// One program as it is read. Its parameters are made among its instructions in the order of their labels, so that
/// the values of a printed program get their old numbers.
class Scope {
 public:
  explicit Scope(const Declarations& parameters) {
    for (const auto& [label, type] : parameters) {
      if (!pending_.emplace(label, type).second) fail("%", label, " is defined twice");
      parameters_.push_back(label);
    }
  }

  Values values(const std::vector<Label>& labels) {
    Values found;
    for (const Label label : labels) {
      make_parameters_up_to(label);
      if (!values_.contains(label)) fail("%", label, " is used before it is defined");
      found.push_back(values_[label]);
    }
    return found;
  }

  void add(Operation operation, const std::vector<Label>& operands, const Declarations& declared) {
    const Op op = operation.op;
    for (const Declaration& result : declared) make_parameters_up_to(result.label);
    const Values results = builder_.add_all(std::move(operation), values(operands));
    if (results.size() != declared.size()) fail(op, " has ", results.size(), " results, not ", declared.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto& [label, type] = declared[i];
      if (builder_.type(results[i]) != type)
        fail(op, " makes %", label, " ", builder_.type(results[i]), ", not ", type);
      if (!values_.emplace(label, results[i]).second) fail("%", label, " is defined twice");
    }
  }

  ProgramPtr finish(Values results) { return builder_.finish(values(parameters_), std::move(results)); }

 private:
  void make_parameters_up_to(Label last) {
    for (auto next = pending_.begin(); next != pending_.end() && next->first <= last; next = pending_.erase(next)) {
      values_.emplace(next->first, builder_.parameter(next->second));
    }
  }

  Builder builder_;
  std::vector<Label> parameters_;
  std::map<Label, Type> pending_;
  std::map<Label, Value> values_;
};

/// Checks the attributes that passes look for, but that the operation's shape rule does not read.
void check_extras(const Operation& operation) {
  constexpr Op combining[] = {Op::scatter,       Op::reduce,        Op::cumulative,
                              Op::reduce_window, Op::window_choice, Op::all_reduce};
  if (operation.has(Attr::combine) && std::ranges::count(combining, operation.op) == 0) {
    fail(operation.op, " has no attribute ", Attr::combine);
  }
  if (operation.has(Attr::parallel)) fail("the attribute ", Attr::parallel, " is a back end's own");
  if (operation.op == Op::call && !operation.regions.empty()) CallRules::of(operation);
}

class Parser {
 public:
  explicit Parser(std::string_view text) : in_(text) {}

  ProgramPtr whole() try {
    in_.next_line();
    ProgramPtr parsed = program(0);
    if (!in_.at_line_end()) in_.refuse("the end of the text");
    return parsed;
  } catch (const Error& error) {
    fail("parse: line ", line_being_checked_.value_or(std::max(1, in_.line_number())), ": ", error.what());
  }

 private:
  ProgramPtr program(int depth) {
    if (depth > deepest_regions) fail("regions are nested more than ", deepest_regions, " deep");
    in_.expect("program(");
    Scope scope(declarations());
    in_.expect(")");
    in_.expect("{");
    in_.next_line();
    while (!in_.accept("return")) instruction(scope, depth);
    Values results = scope.values(labels());
    in_.next_line();
    in_.expect("}");
    in_.next_line();
    return scope.finish(std::move(results));
  }

  void instruction(Scope& scope, int depth) {
    const int line = in_.line_number();
    const Declarations results = declarations();
    if (!results.empty()) in_.expect("=");
    Operation operation = in_.required(in_.accept_name<Op>(std::size(op_table)), "an op");
    if (operation.op == Op::map) fail("map is only for eager code, and cannot be part of a program");
    if (family(operation.op) == Family::fused)
      fail(operation.op, " is a back end's own, and cannot be part of a program");
    const std::vector<Label> operands = labels();
    while (!in_.at_line_end()) {
      const Attr attr = in_.required(in_.accept_name<Attr>(std::size(attribute_names)), "an attribute");
      if (operation.has(attr)) fail("the attribute ", attr, " is given twice");
      in_.expect("=");
      operation.attributes.emplace_back(attr, attribute());
    }
    in_.next_line();
    while (in_.at("program(")) operation.regions.push_back(program(depth + 1));

    line_being_checked_ = line;
    check_extras(operation);
    scope.add(std::move(operation), operands, results);
    line_being_checked_.reset();
  }

  Attribute attribute() {
    if (in_.at("[")) return dims();
    if (in_.at("\"")) return in_.quoted();
    if (const auto number = in_.accept_integer<std::int64_t>()) return *number;
    if (const auto dtype = in_.accept_name<DType>(dtype_count)) return *dtype;
    return in_.required(in_.accept_name<Op>(std::size(op_table)), "a number, a list, a string, a dtype or an op");
  }

  Dims dims() {
    Dims list;
    in_.expect("[");
    while (!in_.accept("]")) {
      if (!list.empty()) in_.expect(",");
      list.push_back(in_.required(in_.accept_integer<std::int64_t>(), "a number"));
    }
    return list;
  }

  Label label() {
    in_.expect("%");
    return in_.required(in_.accept_integer<Label>(), "a value's number");
  }

  std::vector<Label> labels() {
    std::vector<Label> list;
    while (in_.at("%")) list.push_back(label());
    return list;
  }

  Declarations declarations() {
    Declarations list;
    for (bool more = in_.at("%"); more; more = in_.accept(",")) {
      const Label name = label();
      in_.expect(":");
      list.push_back({name, {in_.required(in_.accept_name<DType>(dtype_count), "a dtype"), dims()}});
      check_shape("type", list.back().type.shape);
    }
    return list;
  }

  Scanner in_;
  /// An instruction is checked after its regions have been read, but an error is about its own line.
  std::optional<int> line_being_checked_;
};

}  // namespace

ProgramPtr parse(std::string_view text) {
  if (text.size() > longest_program_text) {
    fail("parse: a program's text may have ", longest_program_text, " bytes at most, but has ", text.size());
  }
  return detail::on_large_stack([&] { return Parser(text).whole(); });
}

}  // namespace plait::ir
