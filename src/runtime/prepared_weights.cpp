#include "runtime/prepared_weights.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <optional>

#include "base/immortal.h"
#include "base/lru_cache.h"
#include "base/spin.h"
#include "ir/label.h"
#include "passes/passes.h"
#include "plait/base/inline_vector.h"

namespace plait::runtime {

/// Computes prepared weights, and keeps them for as long as the weights that they came from are unchanged and alive.
/// Programs that prepare in the same way, as one network does at several batch sizes, share one.
class Preparation : public std::enable_shared_from_this<Preparation> {
 public:
  using Prepared = std::vector<Ref<Buffer>>;

  Preparation(const ir::ProgramPtr& program, Device device)
      : executable_(device.backend().compile(program, {.devices = {device}})),
        result_count_(program->results().size()) {}

  std::shared_ptr<const Prepared> for_weights(Buffers weights);
  /// Drops what came from the contents with this number.
  void forget(std::uint64_t contents);

 private:
  struct Entry {
    std::vector<std::uint64_t> contents;
    std::shared_ptr<const Prepared> prepared;
  };

  std::shared_ptr<const Prepared> find(Buffers weights);

  std::shared_ptr<const Executable> executable_;
  std::size_t result_count_;
  /// Held while preparing, so that callers with the same new weights do it once.
  std::mutex preparing_;
  detail::SpinLock lock_;
  /// The oldest first.
  std::vector<Entry> entries_;
};

namespace {

using detail::InlineVector;
using ir::Value;

/// Enough for the few networks of one architecture that play each other, or for the blocks of one that share a
/// function.
std::size_t most_versions(std::size_t bytes_each) {
  return std::clamp<std::size_t>((512 << 20) / std::max<std::size_t>(bytes_each, 1), 8, 128);
}

struct Key {
  ir::ProgramPtr program;
  Device device;

  std::uint64_t hash() const { return program->hash(); }
  friend bool operator==(const Key& a, const Key& b) { return *a.program == *b.program && a.device == b.device; }
};

struct Preparations : detail::LruCache<Key, std::shared_ptr<Preparation>> {
  Preparations() : LruCache(64) {}
};

std::atomic<std::uint64_t> contents_seen = 0;

std::uint64_t number_of(const Buffer* buffer) { return buffer->contents().number(); }

/// Copies values with all that they are computed from. It starts from each value in turn, so that the copy does not
/// depend on the order of the rest of the program.
class Extractor {
 public:
  explicit Extractor(const ir::Program& program) : program_(program), copies_(program.value_count()) {}

  Value copy(Value wanted) {
    const auto known = [&](Value value) { return copies_[value]; };
    return passes::copy_on_demand(program_, wanted, known, [&](Value value, ir::Values operands) {
      const ir::Instruction* producer = program_.producer(value);
      if (producer == nullptr) {
        copies_[value] = builder.parameter(program_.type(value));
        parameters.push_back(std::ranges::find(program_.parameters(), value) - program_.parameters().begin());
        return;
      }
      // Models of one architecture share the copy, so it cannot have the labels of any.
      ir::Operation operation = producer->operation;
      operation.label = std::make_shared<ir::Label>("preparing weights");
      copies_[value] = builder.add(std::move(operation), std::move(operands));
    });
  }

  ir::Builder builder;
  std::vector<std::size_t> parameters;

 private:
  const ir::Program& program_;
  std::vector<std::optional<Value>> copies_;
};

class PreparedExecutable final : public Executable {
 public:
  PreparedExecutable(std::shared_ptr<const Executable> main, const SplitProgram& split, Device device)
      : weights_(split.weights),
        preparation_(detail::immortal<Preparations>().find_or_make(
            {split.prepare, device}, [&] { return std::make_shared<Preparation>(split.prepare, device); })),
        main_(std::move(main)) {}

  void run(Buffers arguments, BufferResults results, Donor* donor) const override {
    InlineVector<Buffer*, 128> weights;
    for (const std::size_t i : weights_) weights.push_back(arguments[i]);
    const auto prepared = preparation_->for_weights(weights);
    InlineVector<Buffer*, 128> all;
    std::ranges::copy(arguments, all.grow(arguments.size()));
    for (const Ref<Buffer>& buffer : *prepared) all.push_back(buffer.get());
    main_->run(all, results, donor);
  }

  std::string describe() const override { return "# The last parameters are prepared weights.\n" + main_->describe(); }

 private:
  std::vector<std::size_t> weights_;
  std::shared_ptr<Preparation> preparation_;
  std::shared_ptr<const Executable> main_;
};

}  // namespace

Contents& Buffer::contents() const {
  Contents* known = contents_.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<Contents>();
  return contents_.compare_exchange_strong(known, made.get(), std::memory_order_acq_rel) ? *made.release() : *known;
}

void Buffer::drop_contents() { delete contents_.exchange(nullptr); }

Contents::Contents() : number_(contents_seen.fetch_add(1, std::memory_order_relaxed)) {}

Contents::~Contents() {
  for (const auto& user : users_) {
    if (const auto preparation = user.lock()) preparation->forget(number_);
  }
}

void Contents::tell_at_end(const std::weak_ptr<Preparation>& preparation) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(users_, [&](const auto& user) { return user.expired() || user.lock() == preparation.lock(); });
  users_.push_back(preparation);
}

std::shared_ptr<const Preparation::Prepared> Preparation::find(Buffers weights) {
  std::shared_ptr<const Prepared> latest;
  {
    const std::scoped_lock lock(lock_);
    for (auto entry = entries_.rbegin(); entry != entries_.rend() && !latest; ++entry) {
      if (std::ranges::equal(entry->contents, weights, {}, {}, number_of)) latest = entry->prepared;
    }
  }
  return latest && !latest->front()->has_failed() ? latest : nullptr;
}

std::shared_ptr<const Preparation::Prepared> Preparation::for_weights(Buffers weights) {
  if (auto prepared = find(weights)) return prepared;
  const std::scoped_lock preparing(preparing_);
  if (auto prepared = find(weights)) return prepared;
  auto prepared = std::make_shared<Prepared>(result_count_);
  executable_->run(weights, *prepared, nullptr);
  Entry entry{{}, prepared};
  for (const Buffer* buffer : weights) {
    entry.contents.push_back(number_of(buffer));
    buffer->contents().tell_at_end(weak_from_this());
  }
  std::size_t bytes = 0;
  for (const Ref<Buffer>& buffer : *prepared) bytes += buffer->type().bytes();
  Entry oldest;
  const std::scoped_lock lock(lock_);
  entries_.push_back(std::move(entry));
  if (entries_.size() > most_versions(bytes)) {
    oldest = std::move(entries_.front());
    entries_.erase(entries_.begin());
  }
  return prepared;
}

void Preparation::forget(std::uint64_t contents) {
  // A destructor calls this, so it takes one entry at a time rather than allocate a list of them.
  const auto is_derived = [&](const Entry& entry) { return std::ranges::count(entry.contents, contents) > 0; };
  for (;;) {
    Entry dropped;  // Freed after the lock is released.
    const std::scoped_lock lock(lock_);
    const auto found = std::ranges::find_if(entries_, is_derived);
    if (found == entries_.end()) return;
    dropped = std::move(*found);
    entries_.erase(found);
  }
}

std::vector<bool> stable_values(const ir::Program& program, const std::vector<bool>& stable) {
  std::vector<bool> marks(program.value_count());
  for (std::size_t i = 0; i < stable.size(); ++i) marks[program.parameters()[i]] = stable[i];
  for (const ir::Instruction& instruction : program.instructions()) {
    if (!is_memory_bound(instruction.op()) && instruction.op() != ir::Op::winograd_filter) continue;
    marks[instruction.result()] =
        std::ranges::all_of(instruction.operands, [&](Value operand) { return marks[operand]; });
  }
  return marks;
}

SplitProgram split_off_preparation(const ir::ProgramPtr& program, const std::vector<bool>& stable,
                                   FunctionRef<bool(const ir::Instruction&, std::size_t)> is_worth_keeping) {
  const std::vector<bool> is_stable = stable_values(*program, stable);
  const auto is_as_given = [&](Value value) {
    const ir::Instruction* producer = program->producer(value);
    return producer == nullptr ||
           (producer->op() == ir::Op::reshape && program->producer(producer->operands[0]) == nullptr);
  };
  Extractor extractor(*program);
  ir::Values prepared;
  std::map<Value, Value> parameters;
  std::size_t position = 0;
  const ir::ProgramPtr main =
      passes::rewrite(*program, [&](ir::Builder& builder, const ir::Operation& operation, ir::Values operands) {
        const ir::Instruction& user = program->instructions()[position++];
        for (std::size_t i = 0; i < operands.size(); ++i) {
          const Value original = user.operands[i];
          if (!is_stable[original] || is_as_given(original) || !is_worth_keeping(user, i)) continue;
          const auto [parameter, is_new] = parameters.try_emplace(original);
          if (is_new) {
            prepared.push_back(extractor.copy(original));
            parameter->second = builder.parameter(program->type(original));
          }
          operands[i] = parameter->second;
        }
        return builder.add_all(operation, std::move(operands));
      });
  if (prepared.empty()) return {program, nullptr, {}};
  return {passes::remove_dead_code(*main), extractor.builder.finish(std::move(prepared)),
          std::move(extractor.parameters)};
}

std::shared_ptr<const Executable> with_preparation(std::shared_ptr<const Executable> main, const SplitProgram& split,
                                                   Device device) {
  if (!split.prepare) return main;
  return std::make_shared<PreparedExecutable>(std::move(main), split, device);
}

}  // namespace plait::runtime
