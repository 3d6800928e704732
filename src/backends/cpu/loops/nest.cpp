#include "backends/cpu/loops/nest.h"

#include <algorithm>
#include <numeric>

#include "plait/base/error.h"

namespace plait::cpu {
namespace {

using ir::Op;

/// Stands for any run-time size.
constexpr std::int64_t unbounded = std::int64_t{1} << 56;

std::int64_t floor_divide(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

/// `affine` as `divisor * whole + rest`, where `rest` keeps the terms that `divisor` does not divide.
std::pair<Affine, Affine> divide_terms(const Affine& affine, std::int64_t divisor) {
  Affine whole;
  Affine rest = affine.constant;
  for (const auto& [node, coefficient] : affine.terms) {
    if (coefficient % divisor == 0) {
      whole.terms.emplace_back(node, coefficient / divisor);
    } else {
      rest.terms.emplace_back(node, coefficient);
    }
  }
  return {whole, rest};
}

}  // namespace

Affine Affine::of(NodeId node) {
  Affine affine;
  affine.terms.emplace_back(node, 1);
  return affine;
}

std::int64_t Affine::coefficient(NodeId node) const {
  const auto found = std::ranges::find_if(terms, [&](const auto& term) { return term.first == node; });
  return found == terms.end() ? 0 : found->second;
}

Affine operator+(const Affine& a, const Affine& b) {
  Affine sum = a.constant + b.constant;
  for (const auto& [node, coefficient] : a.terms) sum.terms.emplace_back(node, coefficient + b.coefficient(node));
  for (const auto& term : b.terms) {
    if (a.coefficient(term.first) == 0) sum.terms.push_back(term);
  }
  std::erase_if(sum.terms, [](const auto& term) { return term.second == 0; });
  std::ranges::sort(sum.terms);
  return sum;
}

Affine operator*(Affine a, std::int64_t factor) {
  if (factor == 0) return 0;
  a.constant *= factor;
  for (auto& term : a.terms) term.second *= factor;
  return a;
}

NodeId Nest::intern(Node node, Range range) {
  const auto [entry, is_new] = interned_.try_emplace(node, size());
  if (!is_new) return entry->second;
  LoopSet loops = node.kind == Kind::variable ? LoopSet{1} << node.number : 0;
  node.for_each_input([&](NodeId input) { loops |= loop_sets_[input]; });
  if (node.kind == Kind::fold) loops &= ~static_cast<LoopSet>(node.number);
  nodes_.push_back(std::move(node));
  loop_sets_.push_back(loops);
  ranges_.push_back(range);
  return entry->second;
}

LoopSet Nest::loops_of(const Affine& affine) const {
  LoopSet loops = 0;
  for (const auto& term : affine.terms) loops |= loop_sets_[term.first];
  return loops;
}

Range Nest::range_of(const Affine& affine) const {
  Range range{affine.constant, affine.constant};
  for (const auto& [node, coefficient] : affine.terms) {
    const auto [least, most] = ranges_[node];
    range.least += coefficient * (coefficient > 0 ? least : most);
    range.most += coefficient * (coefficient > 0 ? most : least);
  }
  return range;
}

int Nest::add_loop(std::int64_t extent, std::optional<int> size) {
  const int loop = static_cast<int>(loops_.size());
  if (loop == most_loops) fail("a kernel needs more than ", most_loops, " loops; please report this program");
  loops_.push_back({intern({Kind::variable, i64, loop}, {0, size ? unbounded : extent - 1}), extent, size});
  return loop;
}

Affine Nest::quotient(const Affine& dividend, std::int64_t divisor) {
  if (divisor == 1) return dividend;
  auto [whole, rest] = divide_terms(dividend, divisor);
  const std::int64_t first = floor_divide(range_of(rest).least, divisor);
  whole.constant = first;
  rest.constant -= first * divisor;
  const std::int64_t last = range_of(rest).most / divisor;
  if (last == 0) return whole;

  // (g * coarse + fine) / (g * k) is coarse / k whenever 0 <= fine < g.
  for (const auto& term : rest.terms) {
    const std::int64_t common = std::gcd(term.second, divisor);
    if (common == 1) continue;
    const auto [coarse, fine] = divide_terms(rest, common);
    const Range range = range_of(fine);
    const std::int64_t carry = floor_divide(range.least, common);
    if (carry == floor_divide(range.most, common)) return whole + quotient(coarse + carry, divisor / common);
  }
  return whole + Affine::of(intern({Kind::quotient, i64, divisor, rest}, {0, last}));
}

Affine Nest::scaled(const Affine& index, int size) {
  return Affine::of(intern({Kind::scaled, i64, size, index}, {0, unbounded}));
}

std::pair<Affine, NodeId> Nest::bounded(NodeId value, std::int64_t limit) {
  const Node node = nodes_[value];
  if (node.kind == Kind::index || node.kind == Kind::constant) {
    const Affine known =
        node.kind == Kind::index ? node.affine : Scalar::from_bits(node.number, node.dtype).as<std::int64_t>();
    const Range range = range_of(known);
    if (range.least >= 0 && range.most < limit && Scalar(range.most).fits(node.dtype))
      return {known, constant(true, boolean)};
  }
  return {Affine::of(intern({Kind::bounded, i64, limit, 0, {value}}, {0, limit - 1})),
          intern({Kind::in_range, boolean, limit, 0, {value}})};
}

NodeId Nest::constant(Scalar value, DType dtype) {
  return intern({Kind::constant, dtype, static_cast<std::int64_t>(value.to_bits(dtype))});
}

NodeId Nest::index(const Affine& affine, DType dtype) {
  return affine.terms.empty() ? constant(affine.constant, dtype) : intern({Kind::index, dtype, 0, affine});
}

NodeId Nest::in_range(const Affine& affine, std::int64_t limit) {
  const auto [least, most] = range_of(affine);
  if (least >= 0 && most < limit) return constant(true, boolean);
  if (most < 0 || least >= limit || limit == 0) return constant(false, boolean);
  return intern({Kind::in_range, boolean, limit, affine});
}

NodeId Nest::load(int buffer, DType dtype, const Affine& address, std::optional<NodeId> guard) {
  if (!guard || truth(*guard) == true) return intern({Kind::load, dtype, buffer, address});
  if (truth(*guard) == false) return constant(0, dtype);
  return intern({Kind::load, dtype, buffer, address, {*guard}});
}

NodeId Nest::apply(Op op, DType dtype, std::vector<NodeId> operands) {
  if (op == Op::convert && nodes_[operands[0]].dtype == dtype) return operands[0];
  if (op == Op::select && truth(operands[0])) return operands[truth(operands[0]) == true ? 1 : 2];
  if (op == Op::bit_and && dtype == boolean) {
    if (truth(operands[0]) == true || truth(operands[1]) == false || operands[0] == operands[1]) return operands[1];
    if (truth(operands[1]) == true || truth(operands[0]) == false) return operands[0];
  }
  return intern({Kind::apply, dtype, 0, 0, std::move(operands), op});
}

NodeId Nest::fold(Op combine, LoopSet over, NodeId value) {
  return intern({Kind::fold, nodes_[value].dtype, static_cast<std::int64_t>(over), 0, {value}, combine});
}

std::optional<NodeId> Nest::find(const Node& node) const {
  const auto found = interned_.find(node);
  return found == interned_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<bool> Nest::truth(NodeId id) const {
  return nodes_[id].kind == Kind::constant ? std::optional(nodes_[id].number != 0) : std::nullopt;
}

std::vector<bool> Nest::live_nodes() const {
  std::vector<bool> live(nodes_.size());
  for (const Store& store : stores) live[store.value] = true;
  for (NodeId id = size() - 1; id >= 0; --id) {
    if (live[id]) nodes_[id].for_each_input([&](NodeId input) { live[input] = true; });
  }
  return live;
}

std::string Nest::fingerprint() const {
  std::vector<std::int64_t> words = {vectorized ? 1 : 0, most_lanes, wide_indices ? 1 : 0};
  const auto add_list = [&](const auto& list) {
    words.push_back(std::ssize(list));
    words.insert(words.end(), list.begin(), list.end());
  };
  const auto add_affine = [&](const Affine& affine) {
    words.insert(words.end(), {affine.constant, std::ssize(affine.terms)});
    for (const auto& [node, coefficient] : affine.terms) words.insert(words.end(), {node, coefficient});
  };
  add_list(order);
  add_list(shared_loops);
  add_list(buffer_sizes);
  words.insert(words.end(), {std::ssize(loops_), std::ssize(nodes_)});
  for (const Loop& loop : loops_) words.insert(words.end(), {loop.extent, loop.size.value_or(-1)});
  for (const Node& node : nodes_) {
    const int tags = static_cast<int>(node.kind) << 16 | static_cast<int>(node.dtype) << 8 | static_cast<int>(node.op);
    words.insert(words.end(), {tags, node.number});
    add_affine(node.affine);
    add_list(node.operands);
  }
  for (const Store& store : stores) {
    words.insert(words.end(), {store.buffer, store.value});
    add_affine(store.address);
  }
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(std::int64_t)};
}

}  // namespace plait::cpu
