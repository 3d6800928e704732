#include "runtime/prepared_weights.h"

#include <algorithm>
#include <map>
#include <optional>

#include "base/immortal.h"
#include "base/lru_cache.h"
#include "ir/label.h"
#include "passes/passes.h"
#include "plait/base/inline_vector.h"
#include "runtime/preparation.h"

namespace plait::runtime {

namespace {

using detail::InlineVector;
using ir::Value;

struct Key {
  ir::ProgramPtr program;
  Device device;

  std::uint64_t hash() const { return program->hash(); }
  friend bool operator==(const Key& a, const Key& b) { return *a.program == *b.program && a.device == b.device; }
};

struct Preparations : detail::LruCache<Key, std::shared_ptr<Preparation>> {
  Preparations() : LruCache(64) {}
};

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

std::shared_ptr<Preparation> preparation_of(const ir::ProgramPtr& program, Device device) {
  return detail::immortal<Preparations>().find_or_make({program, device}, [&] {
    std::vector<Recipe> recipes;
    for (const Value result : program->results()) {
      Extractor extractor(*program);
      const Value copy = extractor.copy(result);
      recipes.push_back({extractor.builder.finish({copy}), std::move(extractor.parameters)});
    }
    return std::make_shared<Preparation>(program, std::move(recipes), device);
  });
}

class PreparedExecutable final : public Executable {
 public:
  PreparedExecutable(std::shared_ptr<const Executable> main, const SplitProgram& split, Device device)
      : weights_(split.weights), preparation_(preparation_of(split.prepare, device)), main_(std::move(main)) {}

  void run(Buffers arguments, BufferResults results, Donor* donor) const override {
    InlineVector<Buffer*, 128> weights;
    for (const std::size_t i : weights_) weights.push_back(arguments[i]);
    const auto prepared = preparation_->for_weights(weights);
    InlineVector<Buffer*, 128> all;
    std::ranges::copy(arguments, all.grow(arguments.size()));
    for (const PreparedValuePtr& value : prepared->values) all.push_back(value->buffer.get());
    main_->run(all, results, donor);
  }

  std::string describe() const override { return "# The last parameters are prepared weights.\n" + main_->describe(); }

 private:
  std::vector<std::size_t> weights_;
  std::shared_ptr<Preparation> preparation_;
  std::shared_ptr<const Executable> main_;
};

}  // namespace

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
