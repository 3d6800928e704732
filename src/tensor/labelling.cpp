#include "tensor/labelling.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <shared_mutex>
#include <unordered_map>

#include "base/immortal.h"
#include "ir/shape_rules.h"
#include "plait/base/inline_vector.h"
#include "plait/tensor/names.h"
#include "tensor/buffer.h"

namespace plait {
namespace detail {
namespace {

// A tag is the number of a layer, or 0, with this bit for what is computed from its weights alone.
constexpr std::uint16_t weights_bit = 1U << 15;

/// The paths of layers, numbered as they are first seen, which is the order of a model's fields.
class LayerTable {
 public:
  /// 0 once there are too many.
  std::uint16_t number_of(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = numbers_.find(path); found != numbers_.end()) return found->second;
    if (paths_.size() == weights_bit) return 0;
    paths_.push_back(path);
    return numbers_[path] = paths_.size() - 1;
  }

  std::string path_of(std::uint16_t number) {
    const std::shared_lock lock(mutex_);
    return paths_[number];
  }

 private:
  std::shared_mutex mutex_;
  std::vector<std::string> paths_ = {""};
  std::unordered_map<std::string, std::uint16_t> numbers_ = {{"", 0}};
};

std::string path_of(std::uint16_t layer) { return layer == 0 ? "" : immortal<LayerTable>().path_of(layer); }

/// The layer of "conv.weight" is "conv", and a variable that no layer holds is one itself.
void set_path(Cell& variable, std::string_view path, int rank) {
  variable.path_rank.store(rank, std::memory_order_relaxed);
  const std::string layer(path.substr(0, path.rfind('.')));
  variable.layer.store(immortal<LayerTable>().number_of(layer), std::memory_order_relaxed);
}

/// "dot f32[32, 10] on gpu:0".
std::string describe(const ir::Operation& operation, std::span<const Tensor> operands) {
  InlineVector<const Type*> types;
  InlineVector<runtime::Buffer*> buffers;
  for (const Tensor& operand : operands) {
    types.push_back(&operand.type());
    buffers.push_back(&buffer_of(operand));
  }
  std::string what = ir::describe(operation);
  if (const std::vector<Type> results = ir::result_types(operation, types); !results.empty())
    what += text(" ", results[0]);
  const Device device = runtime::choose_device(buffers);
  return device == Device() ? what : text(what, " on ", device);
}

}  // namespace

void note_path(Cell& variable, std::string_view path) {
  const int rank = path.empty() ? 0 : 1 + static_cast<int>(std::ranges::count(path, '.'));
  if (rank > variable.path_rank.load(std::memory_order_relaxed)) set_path(variable, path, rank);
}

void note_path(const Variable& variable, std::string_view path) { note_path(variable.cell(), path); }

void fix_path(const Variable& variable, std::string_view path) {
  set_path(variable.cell(), path, std::numeric_limits<int>::max());
}

void tag_as_weights(const Array& value, const Cell& variable) {
  const std::uint16_t layer = variable.layer.load(std::memory_order_relaxed);
  value.set_layer_tag(layer == 0 ? 0 : layer | weights_bit);
}

Lineage::Lineage(std::span<const Tensor> operands) {
  for (const Tensor& operand : operands) add(operand.array());
}

void Lineage::add(const Array& operand) { add(operand.layer_tag(), operand.type().size()); }

void Lineage::add(const Cell& variable) {
  if (const std::uint16_t layer = variable.layer.load(std::memory_order_relaxed)) add(layer | weights_bit, 0);
  has_data_ = true;
}

void Lineage::add(std::uint16_t tag, std::int64_t size) {
  const std::uint16_t layer = tag & ~weights_bit;
  latest_ = std::max(latest_, layer);
  if (tag == layer) {
    has_data_ |= size > 1;
    return;
  }
  common_ = largest_weights_ == 0 ? path_of(layer) : ir::common_layer(common_, path_of(layer));
  if (size > largest_size_) {
    largest_weights_ = layer;
    largest_size_ = size;
  }
}

ir::Label Lineage::placed(std::string layer) const {
  using runtime::LabelScope;
  if (LabelScope::is_final()) return LabelScope::of({});
  if (largest_weights_ != 0) return LabelScope::of({.layer = std::move(layer)});
  return LabelScope::of({.layer = path_of(latest_), .after = latest_ != 0});
}

ir::Label Lineage::label() const { return placed(common_); }

ir::Label Lineage::label(const ir::Operation& operation) const {
  ir::Label found = operation.regions.empty() ? placed(path_of(largest_weights_)) : label();
  if (!operation.label || runtime::LabelScope::is_final()) return found;
  // A program is being replayed, which knows its own layers best.
  return operation.label->layer.empty() ? within(found, *operation.label) : runtime::LabelScope::of(*operation.label);
}

void Lineage::tag(const Array& result) const {
  result.set_layer_tag(largest_weights_ == 0 ? latest_ : largest_weights_ | (has_data_ ? 0 : weights_bit));
}

Tensors run_recorded(const ir::Operation& operation, std::span<const Tensor> operands, FunctionRef<Tensors()> compute) {
  const Lineage lineage(operands);
  Tensors results;
  runtime::run_recorded(Activity::op, lineage.label(operation), describe(operation, operands),
                        [&] { results = compute(); });
  for (const Tensor& result : results) lineage.tag(result.array());
  return results;
}

}  // namespace detail

struct NameScope::Entered {
  explicit Entered(const ir::Label& label) : label_scope(label) {
    if (!detail::is_staging()) span.emplace(Activity::scope, [&] { return to_string(label); });
  }

  runtime::LabelScope label_scope;
  std::optional<detail::Span> span;
};

NameScope::NameScope(std::string_view name) {
  if (detail::is_labelling())
    entered_ = std::make_unique<Entered>(runtime::LabelScope::of({.scope = std::string(name)}));
}

NameScope::~NameScope() = default;

}  // namespace plait
