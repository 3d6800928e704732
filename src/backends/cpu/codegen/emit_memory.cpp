// Loads and stores. None touches a byte outside the elements that it is asked for, so buffers need no slack.

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/MDBuilder.h>

#include <array>
#include <bit>

#include "backends/cpu/codegen/emit.h"

namespace plait::cpu {
namespace {

/// Up to this stride, loading everything and shuffling beats fetching each lane.
constexpr std::int64_t widest_shuffled_stride = 4;

llvm::Type* memory_type(IRBuilder& b, DType dtype) {
  return dtype == boolean ? b.getInt8Ty() : register_type(b, dtype);
}
llvm::Type* vector_of(llvm::Type* element, std::int64_t width) { return llvm::FixedVectorType::get(element, width); }
llvm::Align alignment(DType dtype) { return llvm::Align(size_of(dtype)); }
int width_of(Value* vector) {
  return static_cast<int>(llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements());
}

Value* from_memory(IRBuilder& b, Value* value, DType dtype) {
  return dtype == boolean ? b.CreateIsNotNull(value) : value;
}
Value* to_memory(IRBuilder& b, Value* value, DType dtype) {
  return dtype == boolean ? b.CreateZExt(value, value->getType()->getWithNewType(b.getInt8Ty())) : value;
}

Value* address(IRBuilder& b, const Access& access, Value* offset) {
  return b.CreateGEP(memory_type(b, access.dtype), access.buffer, offset);
}

Value* first_lanes(IRBuilder& b, int count, int width) {
  return b.CreateICmpSLT(lane_numbers(b.getInt32Ty(), width), b.CreateVectorSplat(width, b.getInt32(count)));
}

/// A mask for memory, hidden from LLVM. Where it knows some lanes of one, its x86 back end has been seen to load the
/// masked lanes too, and to store a lane before truncating it.
Value* opaque(IRBuilder& b, Value* mask) {
  const int width = width_of(mask);
  if (width > 64) {
    const auto half = [&](int first) {
      return opaque(b, b.CreateShuffleVector(mask, llvm::createSequentialMask(first, width / 2, 0)));
    };
    return llvm::concatenateVectors(b, {half(0), half(width / 2)});
  }
  auto* identity =
      llvm::InlineAsm::get(llvm::FunctionType::get(b.getInt64Ty(), {b.getInt64Ty()}, false), "", "=r,0", false);
  Value* hidden = nullptr;
  if (const auto* constant = llvm::dyn_cast<llvm::Constant>(mask)) {
    std::uint64_t bits = 0;
    for (int lane = 0; lane < width; ++lane)
      bits |= static_cast<std::uint64_t>(constant->getAggregateElement(lane)->isOneValue()) << lane;
    // Once for each constant, outside the loops, so that equal masks share a register.
    llvm::BasicBlock& entry = b.GetInsertBlock()->getParent()->getEntryBlock();
    const auto known =
        llvm::find_if(identity->users(), [&](llvm::User* call) { return call->getOperand(0) == b.getInt64(bits); });
    hidden = known != identity->user_end() ? *known
                                           : IRBuilder(&entry, entry.begin()).CreateCall(identity, {b.getInt64(bits)});
  } else {
    hidden = b.CreateCall(identity, {b.CreateZExt(b.CreateBitCast(mask, b.getIntNTy(width)), b.getInt64Ty())});
  }
  return b.CreateBitCast(b.CreateTrunc(hidden, b.getIntNTy(width)), mask->getType());
}

/// A vector of `width` whose lane i is lane `first + stride * i` of `source`, or 0 from `count` on.
Value* pick(IRBuilder& b, Value* source, std::int64_t first, std::int64_t stride, int count, int width) {
  std::vector<int> picks(width, width_of(source));
  for (int lane = 0; lane < count; ++lane) picks[lane] = static_cast<int>(first + stride * lane);
  return b.CreateShuffleVector(source, llvm::Constant::getNullValue(source->getType()), picks);
}

/// Calls `visit(first, length)` for powers of two that make up `count`. LLVM would turn an access of any other length
/// into one with a constant mask.
void for_each_piece(int count, const auto& visit) {
  for (int first = 0; first < count;) {
    const auto length = static_cast<int>(std::bit_floor(static_cast<unsigned>(count - first)));
    visit(first, length);
    first += length;
  }
}

/// `count` elements in a vector of `width`, whose other lanes are 0.
Value* load_run(IRBuilder& b, Value* pointer, DType dtype, int count, int width, const Lanes& lanes) {
  llvm::Type* element = memory_type(b, dtype);
  if (count == width) return b.CreateAlignedLoad(vector_of(element, width), pointer, alignment(dtype));
  if (!lanes.has_cheap_masks || std::has_single_bit(static_cast<unsigned>(count))) {
    Value* run = llvm::Constant::getNullValue(vector_of(element, width));
    for_each_piece(count, [&](int first, int length) {
      Value* piece = b.CreateAlignedLoad(vector_of(element, length), b.CreateConstGEP1_32(element, pointer, first),
                                         alignment(dtype));
      std::vector<int> picks(width);
      for (int lane = 0; lane < width; ++lane)
        picks[lane] = lane >= first && lane < first + length ? width + lane - first : lane;
      run = b.CreateShuffleVector(run, pick(b, piece, 0, 1, length, width), picks);
    });
    return run;
  }
  llvm::Type* type = vector_of(element, width);
  return b.CreateMaskedLoad(type, pointer, alignment(dtype), opaque(b, first_lanes(b, count, width)),
                            llvm::Constant::getNullValue(type));
}

/// Stores the first `count` lanes, which are not all, with a branch for each bit of `count`. On AMD's cores without
/// AVX-512, a masked store costs as much as eight plain ones.
void store_in_halves(IRBuilder& b, Value* vector, Value* pointer, DType dtype, Value* count) {
  for (int half = width_of(vector) / 2; half > 0; half /= 2) {
    Value* low = pick(b, vector, 0, 1, half, half);
    Value* high = pick(b, vector, half, 1, half, half);
    Value* stored = b.CreateAnd(count, half);
    const auto store_low = [&] {
      b.CreateAlignedStore(low, pointer, alignment(dtype));
      return high;
    };
    vector = emit_rarely(b, b.CreateIsNotNull(stored), store_low, [&] { return low; });
    pointer = b.CreateGEP(memory_type(b, dtype), pointer, stored);
  }
}

/// Where the access may touch memory, or null for the first `lanes.count` lanes.
Value* run_time_mask(IRBuilder& b, const Access& access, const Lanes& lanes) {
  if (access.guard == nullptr) return lanes.mask;
  Value* guard = access.guard->getType()->isVectorTy() ? access.guard : b.CreateVectorSplat(lanes.width, access.guard);
  Value* active = active_lanes(b, lanes);
  return opaque(b, active == nullptr ? guard : b.CreateAnd(guard, active));
}

bool is_shuffled(const Access& access) {
  return access.varying == nullptr && access.guard == nullptr && std::abs(access.stride) <= widest_shuffled_stride;
}

std::vector<Value*> load_shuffled(IRBuilder& b, const Access& access, int neighbours, const Lanes& lanes) {
  const std::int64_t reach = access.stride * (lanes.count - 1);
  const std::int64_t back = std::min<std::int64_t>(reach, 0);
  const int span = static_cast<int>(std::abs(reach)) + neighbours;
  Value* all = load_run(b, address(b, access, b.CreateAdd(access.offset, b.getInt64(back))), access.dtype, span,
                        static_cast<int>(std::bit_ceil(static_cast<unsigned>(std::max(span, lanes.width)))), lanes);
  if (access.stride == 1) return {all};
  std::vector<Value*> vectors;
  for (int i = 0; i < neighbours; ++i)
    vectors.push_back(pick(b, all, i - back, access.stride, lanes.count, lanes.width));
  return vectors;
}

/// Quarter j of `all` holds rows j, j + 4, j + 8 and so on, of four elements each. This gives the first `count` columns
/// with no shuffle across 128 bits, which cores without AVX-512 do slowly.
std::vector<Value*> columns_of_squares(IRBuilder& b, Value* all, int count) {
  const int width = width_of(all) / 4;
  const auto quarter = [&](int j) { return pick(b, all, j * width, 1, width, width); };
  // Within each four lanes, 0 to 3 are those of `x` and 4 to 7 those of `y`.
  const auto shuffle = [&](Value* x, Value* y, std::array<int, 4> pattern) {
    std::vector<int> picks(width);
    for (int lane = 0; lane < width; ++lane)
      picks[lane] = lane / 4 * 4 + pattern[lane % 4] % 4 + pattern[lane % 4] / 4 * width;
    return b.CreateShuffleVector(x, y, picks);
  };
  std::vector<Value*> columns;
  for (int i = 0; i < count; ++i) {
    const int pair = i / 2 * 2, within = i % 2 * 2;
    const std::array zip = {pair, pair + 4, pair + 1, pair + 5};
    columns.push_back(shuffle(shuffle(quarter(0), quarter(1), zip), shuffle(quarter(2), quarter(3), zip),
                              {within, within + 1, within + 4, within + 5}));
  }
  return columns;
}

/// Each lane fetches its own few neighbours, and a shuffle turns the rows into columns. That is several times quicker
/// than the gather instructions, most of all on AMD cores.
std::vector<Value*> load_by_lane(IRBuilder& b, const Access& access, int neighbours, const Lanes& lanes,
                                 llvm::Type* index_type) {
  Value* base = access.offset;
  Value* offsets = lane_numbers(index_type, lanes.width, access.stride);
  if (access.varying != nullptr) offsets = access.stride == 0 ? access.varying : b.CreateAdd(offsets, access.varying);
  if (Value* mask = run_time_mask(b, access, lanes)) {
    // Masked lanes read the buffer's first element.
    offsets = b.CreateAdd(offsets, b.CreateVectorSplat(lanes.width, b.CreateTrunc(base, index_type)));
    offsets = b.CreateSelect(mask, offsets, llvm::Constant::getNullValue(offsets->getType()));
    base = b.getInt64(0);
  }
  // Reading lanes back from the stack is cheaper than extracting them. Volatile keeps LLVM from undoing that.
  Value* spilled = nullptr;
  if (!llvm::isa<llvm::Constant>(offsets)) {
    spilled = make_slot(b, offsets->getType());
    b.CreateStore(offsets, spilled, /*isVolatile=*/true);
  }
  Value* origin = address(b, access, base);
  llvm::Type* element = memory_type(b, access.dtype);
  const auto lane_address = [&](int lane) {
    Value* offset = spilled == nullptr
                        ? b.CreateExtractElement(offsets, lane)
                        : b.CreateLoad(index_type, b.CreateConstGEP1_32(index_type, spilled, lane), true);
    return b.CreateGEP(element, origin, b.CreateSExt(offset, b.getInt64Ty()));
  };

  if (neighbours == 1) {
    Value* vector = llvm::Constant::getNullValue(vector_of(element, lanes.width));
    for (int lane = 0; lane < lanes.count; ++lane) {
      vector = b.CreateInsertElement(vector, b.CreateLoad(element, lane_address(lane)), lane);
    }
    return {vector};
  }
  const int row = static_cast<int>(std::bit_ceil(static_cast<unsigned>(neighbours)));
  const bool in_squares = row == 4 && lanes.width >= 4;
  const auto load_rows = [&](int length) {
    std::vector<Value*> rows(lanes.width, llvm::Constant::getNullValue(vector_of(element, row)));
    for (int lane = 0; lane < lanes.count; ++lane)
      rows[lane] = load_run(b, lane_address(lane), access.dtype, length, row, lanes);
    // Rows of four go in the order that `columns_of_squares` wants.
    std::vector<Value*> ordered = rows;
    for (int lane = 0; in_squares && lane < lanes.width; ++lane)
      ordered[lane % 4 * (lanes.width / 4) + lane / 4] = rows[lane];
    return llvm::concatenateVectors(b, ordered);
  };
  Value* all = nullptr;
  if (row == neighbours) {
    all = load_rows(row);
  } else {
    // Whole rows are quicker, and only the buffer's last one would reach past its end.
    Value* last_whole = b.CreateTrunc(b.CreateSub(b.getInt64(access.buffer_size - row), base), index_type);
    Value* near_end = b.CreateOrReduce(b.CreateICmpSGT(offsets, b.CreateVectorSplat(lanes.width, last_whole)));
    all = emit_rarely(b, near_end, [&] { return load_rows(neighbours); }, [&] { return load_rows(row); });
  }
  if (in_squares) return columns_of_squares(b, all, neighbours);
  std::vector<Value*> vectors;
  for (int i = 0; i < neighbours; ++i) vectors.push_back(pick(b, all, i, row, lanes.width, lanes.width));
  return vectors;
}

}  // namespace

Value* emit_rarely(IRBuilder& b, Value* condition, detail::FunctionRef<Value*()> rare,
                   detail::FunctionRef<Value*()> usual) {
  const auto new_block = [&] { return llvm::BasicBlock::Create(b.getContext(), "", b.GetInsertBlock()->getParent()); };
  const std::array branches = {new_block(), new_block()};
  llvm::BasicBlock* after = new_block();
  b.CreateCondBr(condition, branches[0], branches[1], llvm::MDBuilder(b.getContext()).createUnlikelyBranchWeights());
  llvm::PHINode* result = nullptr;
  for (llvm::BasicBlock* branch : branches) {
    b.SetInsertPoint(branch);
    Value* value = branch == branches[0] ? rare() : usual();
    if (result == nullptr) result = IRBuilder(after).CreatePHI(value->getType(), 2);
    result->addIncoming(value, b.GetInsertBlock());
    b.CreateBr(after);
  }
  b.SetInsertPoint(after);
  return result;
}

llvm::AllocaInst* make_slot(IRBuilder& b, llvm::Type* type) {
  llvm::BasicBlock& entry = b.GetInsertBlock()->getParent()->getEntryBlock();
  return IRBuilder(&entry, entry.begin()).CreateAlloca(type);
}

Value* lane_numbers(llvm::Type* element, int width, std::int64_t stride) {
  std::vector<llvm::Constant*> numbers;
  for (int lane = 0; lane < width; ++lane)
    numbers.push_back(llvm::ConstantInt::get(element, stride * lane, true, true));
  return llvm::ConstantVector::get(numbers);
}

Value* active_lanes(IRBuilder& b, const Lanes& lanes) {
  return lanes.count < lanes.width ? first_lanes(b, lanes.count, lanes.width) : lanes.mask;
}

Value* emit_scalar_load(IRBuilder& b, const Access& access) {
  Value* offset = access.guard == nullptr ? access.offset : b.CreateSelect(access.guard, access.offset, b.getInt64(0));
  return from_memory(b, b.CreateLoad(memory_type(b, access.dtype), address(b, access, offset)), access.dtype);
}

void emit_scalar_store(IRBuilder& b, const Access& access, Value* value) {
  b.CreateStore(to_memory(b, value, access.dtype), address(b, access, access.offset));
}

int neighbour_limit(const Access& access) {
  if (access.guard != nullptr) return 1;
  return is_shuffled(access) ? static_cast<int>(std::abs(access.stride)) : 4;
}

std::vector<Value*> emit_vector_loads(IRBuilder& b, const Access& access, int neighbours, const Lanes& lanes,
                                      llvm::Type* index_type) {
  std::vector<Value*> vectors;
  if (is_shuffled(access) && lanes.mask == nullptr) {
    vectors = load_shuffled(b, access, neighbours, lanes);
  } else if (access.varying == nullptr && access.stride == 1) {
    llvm::Type* type = vector_of(memory_type(b, access.dtype), lanes.width);
    vectors = {b.CreateMaskedLoad(type, address(b, access, access.offset), alignment(access.dtype),
                                  run_time_mask(b, access, lanes), llvm::Constant::getNullValue(type))};
  } else {
    vectors = load_by_lane(b, access, neighbours, lanes, index_type);
  }
  for (Value*& vector : vectors) vector = from_memory(b, vector, access.dtype);
  return vectors;
}

void emit_vector_stores(IRBuilder& b, const Access& access, std::span<Value* const> vectors, const Lanes& lanes) {
  std::vector<Value*> stored;
  for (Value* vector : vectors) stored.push_back(to_memory(b, vector, access.dtype));
  Value* all = stored.front();
  if (stored.size() > 1) {
    all = b.CreateShuffleVector(llvm::concatenateVectors(b, stored),
                                llvm::createInterleaveMask(lanes.width, stored.size()));
  }
  Value* pointer = address(b, access, access.offset);
  const int count = lanes.count * static_cast<int>(stored.size());
  if (lanes.mask != nullptr && !lanes.has_cheap_masks) {
    store_in_halves(b, all, pointer, access.dtype, lanes.mask_count);
  } else if (lanes.mask != nullptr) {
    b.CreateMaskedStore(all, pointer, alignment(access.dtype), lanes.mask);
  } else if (!std::has_single_bit(static_cast<unsigned>(count)) && lanes.has_cheap_masks && stored.size() == 1) {
    b.CreateMaskedStore(all, pointer, alignment(access.dtype), opaque(b, first_lanes(b, count, lanes.width)));
  } else {
    for_each_piece(count, [&](int first, int length) {
      b.CreateAlignedStore(length == width_of(all) ? all : pick(b, all, first, 1, length, length),
                           b.CreateConstGEP1_32(memory_type(b, access.dtype), pointer, first), alignment(access.dtype));
    });
  }
}

}  // namespace plait::cpu
