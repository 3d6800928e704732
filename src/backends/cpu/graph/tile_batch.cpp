#include "backends/cpu/graph/tile_batch.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "backends/cpu/graph/graph_passes.h"
#include "base/thread_pool.h"
#include "ir/effects.h"
#include "passes/axis_paths.h"

namespace plait::cpu {
namespace {

using ir::Attr;
using ir::Family;
using ir::Instruction;
using ir::Op;
using ir::Value;

/// The axis to cut of an operand that every part reads all of.
constexpr int whole = passes::AxisPath::absent;

int leading_axis(const Shape& shape) {
  return static_cast<int>(std::ranges::find_if(shape, [](std::int64_t size) { return size != 1; }) - shape.begin());
}

struct Parts {
  std::int64_t count;
  bool is_parallel;
};

std::optional<Parts> choose_parts(const ir::Program& program, const Instruction& score, std::size_t part_bytes) {
  const Type& type = program.type(score.result());
  if (type.bytes() <= 2 * part_bytes) return std::nullopt;
  const int axis = leading_axis(type.shape);
  const std::int64_t extent = type.shape[axis];
  // Each part of the queries reads all of the keys.
  const std::int64_t thinnest = axis < score.operation.dims(Attr::lhs_batch).size() ? 1 : 64;
  const std::int64_t threads = detail::pool_size();
  std::optional<Parts> best;
  for (std::int64_t count = 2; count <= std::min<std::int64_t>(extent / thinnest, 4096); ++count) {
    if (extent % count != 0) continue;
    const std::size_t bytes = type.bytes() / count;
    const bool is_even = 5 * count >= 4 * ((count + threads - 1) / threads * threads);
    if (is_even || bytes >= threads * part_bytes) best = {count, is_even};
    if (is_even && bytes <= part_bytes) break;
  }
  return best;
}

/// The instructions around a score that can work on a part of the batch.
class Stretch {
 public:
  /// What is before `floor` has been copied already, so it takes nothing from there.
  Stretch(const ir::Program& program, const passes::Users& users, const Instruction* floor, const Instruction& score)
      : program_(program),
        users_(users),
        scores_(program.type(score.result()).shape),
        extent_(scores_[leading_axis(scores_)]),
        end_(&score) {
    if (!cut_operands(score)) return;
    take_users(score);
    take_producers(floor);
  }

  const Instruction* end() const { return end_; }

  bool hides_scores() const {
    return !members_.empty() && std::ranges::none_of(members_, [&](const auto& member) {
      return is_large(member.first->result()) && escapes(member.first->result());
    });
  }

  /// Copies all from `floor` to its end. What follows from the stretch moves after it.
  void replace(const Instruction* floor, const Parts& parts, ir::Builder& builder, ir::Values& renamed) const {
    for (const Role turn : {Role::before, Role::after}) {
      if (turn == Role::after) add_scan(parts, builder, renamed);
      for (const Instruction& instruction : std::span(floor, end_)) {
        if ((instruction.results.empty() ? Role::before : role(instruction.result())) == turn)
          passes::copy(instruction, builder, renamed);
      }
    }
  }

 private:
  enum class Role : std::uint8_t { before, inside, after };

  Role role(Value value) const { return roles_.contains(value) ? roles_.at(value) : Role::before; }
  const Shape& shape(Value value) const { return program_.type(value).shape; }
  bool is_large(Value value) const {
    return shape(value).product() >= scores_.product() && shape(value).back() == scores_.back();
  }
  bool escapes(Value value) const {
    return role(value) == Role::inside &&
           std::ranges::any_of(users_[value], [&](const Instruction* user) { return !members_.contains(user); });
  }
  bool starts_with_batch(const Shape& of) const { return of.product() > 1 && of[leading_axis(of)] == extent_; }

  /// The axis along which each operand is cut if the instruction works on a part, or nothing if it cannot.
  std::optional<std::vector<int>> cut_operands(const Instruction& instruction) const {
    const Op op = instruction.op();
    const bool is_plain =
        is_injective(op) || op == Op::reduce || op == Op::pad || op == Op::concatenate || op == Op::dot;
    if (!is_plain || op == Op::iota || !starts_with_batch(shape(instruction.result()))) return std::nullopt;
    if (op == Op::reshape) {
      const Shape& from = shape(instruction.operands[0]);
      return starts_with_batch(from) ? std::optional(std::vector{leading_axis(from)}) : std::nullopt;
    }
    for (const passes::AxisPath& path : passes::axis_paths(program_, instruction)) {
      if (path.result != leading_axis(shape(instruction.result()))) continue;
      for (std::size_t i = 0; i < path.operands.size(); ++i) {
        // A product's operand from outside, such as keys whose heads are not yet apart, is worth transposing.
        const Value operand = instruction.operands[i];
        const bool is_free = role(operand) != Role::inside && (path.operands[i] == whole || op == Op::dot);
        if (!is_free && path.operands[i] != leading_axis(shape(operand))) return std::nullopt;
      }
      return path.operands;
    }
    return std::nullopt;
  }

  bool take(const Instruction& instruction) {
    const auto cuts = cut_operands(instruction);
    if (cuts) members_.emplace(&instruction, *cuts), roles_[instruction.result()] = Role::inside;
    return cuts.has_value();
  }

  /// Its products are those that use scores, and a gradient's second score. It ends at the next product after them.
  void take_users(const Instruction& score) {
    const std::set<Value> joined = joined_to(score.result());
    const Instruction* last_use = &score;
    for (; end_ != std::to_address(program_.instructions().end()); ++end_) {
      const Instruction& instruction = *end_;
      if (end_ > last_use && !is_memory_bound(instruction.op())) break;
      if (ir::has_effects(instruction.operation)) break;  // They stay in order.
      const auto uses = [&](Role wanted, bool only_large = false) {
        return std::ranges::any_of(instruction.operands, [&](Value operand) {
          return role(operand) == wanted && (!only_large || is_large(operand));
        });
      };
      const bool belongs = uses(Role::inside, instruction.op() == Op::dot) ||
                           (is_score(program_, instruction) && joined.contains(instruction.result()));
      if (belongs && !uses(Role::after) && take(instruction)) {
        const auto& users = users_[instruction.result()];
        if (is_large(instruction.result()) && users.back() != nullptr) last_use = std::max(last_use, users.back());
      } else if (uses(Role::inside) || uses(Role::after)) {
        for (const Value result : instruction.results) roles_[result] = Role::after;
      }
    }
  }

  /// The large values that follow from a score, and those that they are made of.
  std::set<Value> joined_to(Value score) const {
    std::set<Value> joined;
    const auto spread = [&](const auto& add_neighbours) {
      for (ir::Values pending(joined.begin(), joined.end()); !pending.empty();) {
        const Value value = pending.back();
        pending.pop_back();
        add_neighbours(value, [&](Value next) {
          if (is_large(next) && joined.insert(next).second) pending.push_back(next);
        });
      }
    };
    const auto is_cheap = [](const Instruction* step) { return step != nullptr && is_injective(step->op()); };
    joined.insert(score);
    spread([&](Value value, const auto& add) {
      for (const Instruction* user : users_[value]) {
        if (is_cheap(user)) add(user->result());
      }
    });
    spread([&](Value value, const auto& add) {
      if (is_cheap(program_.producer(value))) std::ranges::for_each(program_.producer(value)->operands, add);
    });
    return joined;
  }

  /// Cheap work that only the stretch needs, such as splitting heads, is done while the part is at hand.
  void take_producers(const Instruction* floor) {
    // The latest comes first, so that all of an instruction's users are settled before it.
    std::set<const Instruction*, std::greater<>> pending;
    const auto add_producers = [&](const Instruction& member) {
      for (const Value operand : member.operands) {
        const Instruction* producer = program_.producer(operand);
        if (producer == nullptr || role(operand) != Role::before || !is_injective(producer->op())) continue;
        if (producer >= floor) pending.insert(producer);
      }
    };
    for (const auto& member : members_) add_producers(*member.first);
    while (!pending.empty()) {
      const Instruction& instruction = *pending.extract(pending.begin()).value();
      if (is_read_only_in_parts(instruction.result()) && take(instruction)) add_producers(instruction);
    }
  }

  bool is_read_only_in_parts(Value value) const {
    return std::ranges::all_of(users_[value], [&](const Instruction* user) {
      const auto member = members_.find(user);
      if (member == members_.end()) return false;
      for (std::size_t i = 0; i < user->operands.size(); ++i) {
        if (user->operands[i] == value && member->second[i] != leading_axis(shape(value))) return false;
      }
      return true;
    });
  }

  void add_scan(const Parts& parts, ir::Builder& builder, ir::Values& renamed) const {
    const auto part_of = [&](const Shape& all) { return all.with(leading_axis(all), extent_ / parts.count); };
    ir::Builder body;
    // By the axis that is cut, so those that stay whole come first, as a scan wants.
    std::map<std::pair<int, Value>, Value> parameters;
    std::map<Value, Value> computed;
    const auto in_body = [&](Value value, int axis) {
      if (role(value) == Role::inside) return computed.at(value);
      const Shape part = axis == whole ? shape(value) : shape(value).with(axis, extent_ / parts.count);
      const Instruction* producer = program_.producer(value);
      if (producer != nullptr && producer->op() == Op::constant)
        return body.add(producer->operation.with(Attr::shape, part));
      const auto [entry, is_new] = parameters.try_emplace({axis, value});
      if (is_new) entry->second = body.parameter({program_.type(value).dtype, {part.product()}});
      return body.add(ir::reshape(part), {entry->second});
    };
    ir::Values outputs;
    ir::Values results;
    for (const auto& [instruction, cuts] : members_) {
      const Value result = instruction->result();
      ir::Values operands;
      for (const Value operand : instruction->operands) operands.push_back(in_body(operand, cuts[operands.size()]));
      const ir::Operation& given = instruction->operation;
      computed[result] = body.add(given.has(Attr::shape) ? given.with(Attr::shape, part_of(shape(result))) : given,
                                  std::move(operands));
      if (!escapes(result)) continue;
      outputs.push_back(result);
      results.push_back(body.add(ir::reshape({shape(result).product() / parts.count}), {computed[result]}));
    }
    ir::Values order;
    ir::Values operands;
    std::int64_t constants = 0;
    for (const auto& [source, parameter] : parameters) {
      const auto [axis, value] = source;
      order.push_back(parameter);
      constants += axis == whole ? 1 : 0;
      Value rows = renamed[value];
      if (axis != whole) {
        const std::int64_t outer = shape(value).slice(0, axis).product();
        rows = builder.add(ir::reshape({outer, parts.count, shape(value).product() / outer / parts.count}), {rows});
        if (outer > 1) rows = builder.add(ir::transpose({1, 0, 2}), {rows});
      }
      operands.push_back(builder.add(
          ir::reshape((axis == whole ? Shape() : Shape{parts.count}) + body.type(parameter).shape), {rows}));
    }
    ir::Operation scan = ir::scan(parts.count, constants, 0, false, body.finish(std::move(order), std::move(results)));
    if (parts.is_parallel) scan = scan.with(Attr::parallel, std::int64_t{1});
    const ir::Values stacked = builder.add_all(std::move(scan), std::move(operands));
    for (std::size_t i = 0; i < outputs.size(); ++i)
      renamed[outputs[i]] = builder.add(ir::reshape(shape(outputs[i])), {stacked[i]});
  }

  const ir::Program& program_;
  const passes::Users& users_;
  const Shape scores_;
  const std::int64_t extent_;
  const Instruction* end_;
  std::map<Value, Role> roles_;
  /// In the program's order, each with its `cut_operands`.
  std::map<const Instruction*, std::vector<int>> members_;
};

}  // namespace

ir::ProgramPtr fuse_attention(const ir::ProgramPtr& program, std::size_t part_bytes) {
  const std::span instructions = program->instructions();
  const auto parts_of = [&](const Instruction& instruction) {
    return is_score(*program, instruction) ? choose_parts(*program, instruction, part_bytes) : std::nullopt;
  };
  if (std::ranges::none_of(instructions, [&](const Instruction& step) { return parts_of(step).has_value(); }))
    return program;
  const passes::Users users = passes::users_of(*program);
  ir::Builder builder;
  ir::Values renamed = passes::copy_parameters(*program, builder);
  const Instruction* floor = instructions.data();
  for (const Instruction& score : instructions) {
    const std::optional<Parts> parts = &score >= floor ? parts_of(score) : std::nullopt;
    if (!parts) continue;
    if (const Stretch stretch(*program, users, floor, score); stretch.hides_scores())
      stretch.replace(std::exchange(floor, stretch.end()), *parts, builder, renamed);
  }
  for (const Instruction& rest : instructions.subspan(floor - instructions.data()))
    passes::copy(rest, builder, renamed);
  return passes::remove_dead_code(*builder.finish(ir::look_up(renamed, program->results())));
}

bool is_parallel_scan(const ir::Operation& operation) {
  return operation.op == Op::scan && operation.has(Attr::parallel);
}

}  // namespace plait::cpu
