// The loops of a kernel. Each node is emitted in the outermost loop that binds all of its variables, and as a vector
// only if it depends on the vector loop, so LLVM has nothing to discover and runs no optimizer but code generation.

#include <llvm/IR/Dominators.h>
#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/cpu/codegen/emit.h"
#include "ir/operation.h"
#include "plait/base/function_ref.h"

namespace plait::cpu {
namespace {

using Action = detail::FunctionRef<void()>;
using NodeIds = std::vector<NodeId>;

class LoopEmitter {
 public:
  LoopEmitter(const Nest& nest, const Target& target, llvm::Function& function)
      : nest_(nest),
        target_(target),
        live_(nest.live_nodes()),
        b_(llvm::BasicBlock::Create(function.getContext(), "", &function)),
        function_(function),
        index_type_(nest.wide_indices ? b_.getInt64Ty() : b_.getInt32Ty()),
        values_(nest.size()) {}

  std::int64_t emit() {
    NodeIds roots;
    for (const Store& store : nest_.stores) {
      roots.push_back(store.value);
      for (const auto& term : store.address.terms) roots.push_back(term.first);
    }
    const int width =
        nest_.vectorized && !nest_.order.empty() ? std::min(choose_width(nest_.order.back()), nest_.most_lanes) : 1;
    loops(nest_.order, width, roots, [&] { emit_stores(); });
    b_.CreateRetVoid();
    llvm::DominatorTree dominators(function_);
    llvm::PromoteMemToReg(accumulators_, dominators);
    return width;
  }

 private:
  /// More than one register's worth where the body is short, or is a fold and so waits for its own last result.
  int choose_width(int loop, bool is_fold = false) const {
    int work = 0;
    std::size_t widest = 1;
    bool gathers = false;
    for (NodeId id = 0; id < nest_.size(); ++id) {
      if (!live_[id] || (nest_.loops_of(id) >> loop & 1) == 0) continue;
      const Node& node = nest_[id];
      is_fold |= node.kind == Kind::fold;
      gathers |= node.kind == Kind::quotient || node.kind == Kind::bounded ||
                 (node.kind == Kind::load && node.affine.coefficient(nest_.loops()[loop].variable) != 1);
      if (node.kind >= Kind::constant) widest = std::max(widest, size_of(node.dtype));
      work += node.kind == Kind::apply && ir::is_expensive(node.op) ? 20 : 1;
    }
    const int native = target_.vector_bytes / static_cast<int>(gathers || (widest == 8 && work > 32) ? 4 : widest);
    // A long formula is one chain of latencies, and only interleaved copies of it keep the core busy.
    const int spare_registers = target_.vector_registers / 16;
    const int copies = work <= 16    ? (is_fold ? 4 : 2)
                       : work <= 40  ? 2 * spare_registers
                       : work <= 100 ? spare_registers
                                     : 1;
    const int width = native * (gathers || (widest == 8 && work > 32) ? 1 : copies);
    const Loop& range = nest_.loops()[loop];
    if (range.size) return width;
    const bool one_block = range.extent <= std::max(width, gathers ? 0 : 2 * native);
    return one_block ? static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(range.extent))) : width;
  }

  Value* run_time_size(int index) {
    return b_.CreateLoad(b_.getInt64Ty(), b_.CreateConstGEP1_32(b_.getInt64Ty(), function_.getArg(1), index));
  }

  /// Loaded on entry, since LLVM cannot know that stores leave the list of buffers alone.
  Value* buffer(std::int64_t index) {
    Value*& pointer = buffers_[index];
    if (pointer != nullptr) return pointer;
    IRBuilder entry(&function_.getEntryBlock(), function_.getEntryBlock().begin());
    return pointer =
               entry.CreateLoad(b_.getPtrTy(), entry.CreateConstGEP1_64(b_.getPtrTy(), function_.getArg(0), index));
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(b_.getContext(), "", &function_); }

  /// Calls `body(i)` for i from `begin` by `step` while it is below `end`.
  void count(Value* begin, Value* end, int step, detail::FunctionRef<void(Value*)> body) {
    const auto* trips = llvm::dyn_cast<llvm::ConstantInt>(b_.CreateSub(end, begin));
    if (trips != nullptr && trips->getSExtValue() <= 0) return;
    if (trips != nullptr && trips->getSExtValue() <= step) return body(begin);
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* inside = new_block();
    llvm::BasicBlock* after = new_block();
    trips != nullptr ? b_.CreateBr(inside) : b_.CreateCondBr(b_.CreateICmpSLT(begin, end), inside, after);
    b_.SetInsertPoint(inside);
    llvm::PHINode* i = b_.CreatePHI(b_.getInt64Ty(), 2);
    i->addIncoming(begin, before);
    body(i);
    Value* next = b_.CreateNSWAdd(i, b_.getInt64(step));
    i->addIncoming(next, b_.GetInsertBlock());
    b_.CreateCondBr(b_.CreateICmpSLT(next, end), inside, after);
    b_.SetInsertPoint(after);
  }

  /// Emits `body` inside the loops of `order`, the last of them in vectors of `width`.
  void loops(std::span<const int> order, int width, const NodeIds& roots, Action body) {
    hoist(roots);
    if (order.empty()) return body();
    const int loop = order.front();
    const Loop& range = nest_.loops()[loop];
    const auto iteration = [&](Value* i) {
      const std::vector<Value*> outside = values_;
      values_[range.variable] = i;
      bound_ |= LoopSet{1} << loop;
      loops(order.subspan(1), width, roots, body);
      bound_ &= ~(LoopSet{1} << loop);
      values_ = outside;
    };
    const auto index = static_cast<int>(std::ranges::find(nest_.shared_loops, loop) - nest_.shared_loops.begin());
    const bool shared = index < std::ssize(nest_.shared_loops);
    Value* begin = shared ? run_time_size(2 * index) : b_.getInt64(0);
    Value* end = shared       ? run_time_size(2 * index + 1)
                 : range.size ? run_time_size(*range.size)
                              : b_.getInt64(range.extent);
    if (order.size() > 1 || width == 1) return count(begin, end, 1, iteration);

    vector_loop_ = loop;
    Value* last_block = b_.CreateAnd(end, -width);
    lanes_ = {.width = width, .count = width, .has_cheap_masks = target_.has_cheap_masks};
    if (range.size || range.extent >= width) count(begin, last_block, width, iteration);
    if (range.size) {
      lanes_.mask_count = b_.CreateTrunc(b_.CreateSub(end, last_block), b_.getInt32Ty());
      lanes_.mask =
          b_.CreateICmpSLT(lane_numbers(b_.getInt32Ty(), width), b_.CreateVectorSplat(width, lanes_.mask_count));
    } else {
      lanes_.count = static_cast<int>(range.extent % width);
    }
    if (lanes_.count > 0) count(last_block, end, width, iteration);
    vector_loop_.reset();
    lanes_ = {};
  }

  bool is_ready(NodeId id) const { return (nest_.loops_of(id) & ~bound_) == 0; }
  bool is_vector(NodeId id) const { return vector_loop_ && (nest_.loops_of(id) >> *vector_loop_ & 1) != 0; }

  /// Calls `visit` with each node under `roots` that has no value yet, inputs first.
  void for_each_pending(const NodeIds& roots, const auto& visit) {
    std::vector<bool> needed(nest_.size());
    for (const NodeId root : roots) needed[root] = true;
    for (NodeId id = nest_.size() - 1; id >= 0; --id) {
      if (needed[id] && values_[id] == nullptr) nest_[id].for_each_input([&](NodeId input) { needed[input] = true; });
    }
    for (NodeId id = 0; id < nest_.size(); ++id) {
      if (needed[id] && values_[id] == nullptr) visit(id);
    }
  }

  /// Emits all that `roots` need and that the loops opened so far determine.
  void hoist(const NodeIds& roots) {
    for_each_pending(roots, [&](NodeId id) {
      if (is_ready(id)) emit_node(id);
    });
  }

  Value* as_vector(Value* value) {
    return value->getType()->isVectorTy() ? value : b_.CreateVectorSplat(lanes_.width, value);
  }

  Access split(const Affine& affine, DType dtype = i64, Value* pointer = nullptr) {
    Access access{dtype, pointer, b_.getInt64(affine.constant)};
    for (const auto& [node, coefficient] : affine.terms) {
      Value* term = values_[node];
      if (coefficient != 1) term = b_.CreateMul(term, llvm::ConstantInt::get(term->getType(), coefficient, true, true));
      if (term->getType()->isVectorTy()) {
        access.varying = access.varying == nullptr ? term : b_.CreateAdd(access.varying, term);
      } else {
        // The vector loop's own variable holds the index of its first lane.
        if (is_vector(node)) access.stride = coefficient;
        access.offset = b_.CreateAdd(access.offset, term);
      }
    }
    return access;
  }

  /// A scalar `i64`, or a vector of the index type.
  Value* index_value(const Affine& affine) {
    const Access parts = split(affine);
    if (parts.stride == 0 && parts.varying == nullptr) return parts.offset;
    Value* sum = b_.CreateAdd(as_vector(b_.CreateTrunc(parts.offset, index_type_)),
                              lane_numbers(index_type_, lanes_.width, parts.stride));
    return parts.varying == nullptr ? sum : b_.CreateAdd(sum, parts.varying);
  }

  /// An integer node, widened so that one unsigned comparison tells whether it is a valid index.
  Value* widened(NodeId id) {
    const DType dtype = nest_[id].dtype;
    llvm::Type* element = size_of(dtype) == 8 || !is_vector(id) ? b_.getInt64Ty() : index_type_;
    return b_.CreateIntCast(values_[id], values_[id]->getType()->getWithNewType(element), is_signed_integer(dtype));
  }

  Value* is_below(Value* x, std::int64_t limit) {
    return b_.CreateICmpULT(x, llvm::ConstantInt::get(x->getType(), limit));
  }

  void emit_node(NodeId id) {
    const Node& node = nest_[id];
    if (node.kind == Kind::fold) return emit_folds(id);
    if (node.kind == Kind::load) return emit_loads(id);
    values_[id] = compute(id);
  }

  Value* compute(NodeId id) {
    const Node& node = nest_[id];
    switch (node.kind) {
      case Kind::constant: return emit_constant(b_, node.number, node.dtype);
      case Kind::scaled: return b_.CreateMul(index_value(node.affine), run_time_size(static_cast<int>(node.number)));
      case Kind::quotient: {
        Value* dividend = index_value(node.affine);  // The nest keeps it from being negative.
        return b_.CreateUDiv(dividend, llvm::ConstantInt::get(dividend->getType(), node.number));
      }
      case Kind::bounded: {
        Value* x = widened(node.operands[0]);
        x = b_.CreateSelect(is_below(x, node.number), x, llvm::Constant::getNullValue(x->getType()));
        return is_vector(id) ? b_.CreateTrunc(x, x->getType()->getWithNewType(index_type_)) : x;
      }
      case Kind::in_range:
        return is_below(node.operands.empty() ? index_value(node.affine) : widened(node.operands[0]), node.number);
      case Kind::index: {
        Value* index = index_value(node.affine);
        const DType from = index->getType()->getScalarSizeInBits() == 32 ? i32 : i64;
        return emit_elementwise(b_, ir::Op::convert, from, node.dtype, {&index, 1});
      }
      default: break;
    }
    std::vector<Value*> operands;
    for (const NodeId operand : node.operands)
      operands.push_back(is_vector(id) ? as_vector(values_[operand]) : values_[operand]);
    return emit_elementwise(b_, node.op, nest_[node.operands.back()].dtype, node.dtype, operands);
  }

  /// Emits a load, and with it those of the elements that follow it in memory.
  void emit_loads(NodeId id) {
    const Node& node = nest_[id];
    Access access = split(node.affine, node.dtype, buffer(node.number));
    if (node.number < std::ssize(nest_.buffer_sizes)) access.buffer_size = nest_.buffer_sizes[node.number];
    if (!node.operands.empty()) access.guard = values_[node.operands[0]];
    if (!is_vector(id)) {
      values_[id] = emit_scalar_load(b_, access);
      return;
    }
    NodeIds neighbours = {id};
    for (Node next = node; std::ssize(neighbours) < neighbour_limit(access) && lanes_.mask == nullptr;) {
      ++next.affine.constant;
      const std::optional<NodeId> found = nest_.find(next);
      if (!found || !live_[*found] || values_[*found] != nullptr) break;
      neighbours.push_back(*found);
    }
    const auto vectors = emit_vector_loads(b_, access, static_cast<int>(neighbours.size()), lanes_, index_type_);
    for (std::size_t i = 0; i < neighbours.size(); ++i) values_[neighbours[i]] = vectors[i];
  }

  /// The fold `first`, and the others that can share its loops.
  NodeIds folds_beside(NodeId first) {
    NodeIds folds = {first};
    for (NodeId id = first + 1; id < nest_.size() && folds.size() < 12; ++id) {
      if (!live_[id] || nest_[id].kind != Kind::fold || nest_[id].number != nest_[first].number ||
          nest_.loops_of(id) != nest_.loops_of(first) || values_[id] != nullptr) {
        continue;
      }
      bool waits = false;
      for_each_pending(nest_[id].operands, [&](NodeId input) { waits |= nest_[input].kind == Kind::fold; });
      if (!waits) folds.push_back(id);
    }
    return folds;
  }

  Value* combine(const Node& fold, Value* a, Value* b) {
    const std::array operands = {a, b};
    return emit_elementwise(b_, fold.op, fold.dtype, fold.dtype, operands);
  }

  Value* identity(const Node& fold, int width) {
    Value* value = emit_constant(b_, ir::identity_of(fold.op, fold.dtype).to_bits(fold.dtype), fold.dtype);
    return width == 1 ? value : b_.CreateVectorSplat(width, value);
  }

  /// Inside the vector loop each lane folds its own elements. Outside it, the fold's last loop runs in vectors.
  void emit_folds(NodeId first) {
    const NodeIds folds = folds_beside(first);
    std::vector<int> order;
    for (LoopSet left = nest_[first].number; left != 0; left &= left - 1) order.push_back(std::countr_zero(left));
    const int own_width = vector_loop_ ? 1 : choose_width(order.back(), true);
    const int width = is_vector(first) ? lanes_.width : own_width;

    NodeIds roots;
    std::vector<llvm::AllocaInst*> totals;
    for (const NodeId id : folds) {
      roots.push_back(nest_[id].operands[0]);
      Value* start = identity(nest_[id], width);
      totals.push_back(accumulators_.emplace_back(make_slot(b_, start->getType())));
      b_.CreateStore(start, totals.back());
    }
    const auto total = [&](std::size_t i) -> Value* { return b_.CreateLoad(totals[i]->getAllocatedType(), totals[i]); };
    loops(order, own_width, roots, [&] {
      for (std::size_t i = 0; i < folds.size(); ++i) {
        Value* next = combine(nest_[folds[i]], total(i), width > 1 ? as_vector(values_[roots[i]]) : values_[roots[i]]);
        if (Value* mask = own_width > 1 ? active_lanes(b_, lanes_) : nullptr)
          next = b_.CreateSelect(mask, next, total(i));
        b_.CreateStore(next, totals[i]);
      }
    });
    for (std::size_t i = 0; i < folds.size(); ++i) values_[folds[i]] = fold_lanes(nest_[folds[i]], total(i), own_width);
  }

  Value* fold_lanes(const Node& fold, Value* vector, int width) {
    if (width == 1) return vector;
    for (int half = width / 2; half > 0; half /= 2) {
      std::vector<int> low(half);
      std::vector<int> high(half);
      std::iota(low.begin(), low.end(), 0);
      std::iota(high.begin(), high.end(), half);
      vector = combine(fold, b_.CreateShuffleVector(vector, low), b_.CreateShuffleVector(vector, high));
    }
    return b_.CreateExtractElement(vector, std::uint64_t{0});
  }

  /// Every load of an iteration has been emitted by now, which is what lets a kernel update a buffer in place.
  void emit_stores() {
    for (std::size_t next = 0; next < nest_.stores.size();) {
      const Store& store = nest_.stores[next];
      const Access access = split(store.address, nest_[store.value].dtype, buffer(store.buffer));
      if (!vector_loop_) {
        emit_scalar_store(b_, access, values_[nest_.stores[next++].value]);
        continue;
      }
      // Unrolled inner axes make a run of stores that interleave.
      std::vector<Value*> vectors;
      while (std::ssize(vectors) < access.stride) vectors.push_back(as_vector(values_[nest_.stores[next++].value]));
      emit_vector_stores(b_, access, vectors, lanes_);
    }
  }

  const Nest& nest_;
  const Target& target_;
  const std::vector<bool> live_;
  IRBuilder b_;
  llvm::Function& function_;
  llvm::Type* index_type_;
  std::vector<Value*> values_;
  std::map<std::int64_t, Value*> buffers_;
  std::vector<llvm::AllocaInst*> accumulators_;
  LoopSet bound_ = 0;
  std::optional<int> vector_loop_;
  Lanes lanes_;
};

}  // namespace

std::int64_t emit_kernel(const Nest& nest, const Target& target, const std::string& name, llvm::Module& module) {
  IRBuilder types(module.getContext());
  auto* type = llvm::FunctionType::get(types.getVoidTy(), {types.getPtrTy(), types.getPtrTy()}, false);
  auto* function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  // Without these, LLVM splits 512-bit vectors in two on Intel cores.
  function->addFnAttr("min-legal-vector-width", "512");
  function->addFnAttr("prefer-vector-width", "512");
  return LoopEmitter(nest, target, *function).emit();
}

}  // namespace plait::cpu
