#include "plait/io/state_dict.h"

#include <algorithm>
#include <set>

#include "io/fit.h"
#include "io/safetensors_header.h"
#include "plait/io/imported.h"
#include "plait/ops/ops.h"

namespace plait::detail {
namespace {

using io::quoted_name;

/// "a.b.c" as "a.b" and "c".
struct Split {
  std::string parent, last;

  explicit Split(const std::string& path) {
    const std::size_t dot = path.rfind('.');
    if (dot != std::string::npos) parent = path.substr(0, dot);
    last = path.substr(dot + 1);
  }
};

std::string below(const std::string& parent, const std::string& name) {
  return parent.empty() || name.empty() ? parent + name : parent + "." + name;
}

/// Plait's [space..., inputs, outputs] is [outputs, inputs, space...] in PyTorch and ONNX.
Dims torch_axes(int rank) { return Dims{rank - 1, rank - 2} + Dims::range(0, rank - 2); }

/// One weight, as both sides store it.
struct Weight {
  /// Its path, which for a tied variable is the first, and PyTorch's name for it.
  std::string path, name;
  Type type;
  /// PyTorch's axis i is Plait's `axes[i]`.
  Dims axes;
  /// If not 0, its first axis runs over a flattened image with so many channels.
  std::int64_t channels = 0;

  Type torch_type() const { return {type.dtype, type.shape.at(axes)}; }

  Tensor to_torch(const Tensor& value) const {
    return permute_dims(channels == 0 ? value : regroup(value, type.shape[0] / channels, channels), axes);
  }

  Tensor from_torch(const Tensor& value) const {
    Dims inverse = axes;
    for (int i = 0; i < axes.size(); ++i) inverse[axes[i]] = i;
    const Tensor turned = permute_dims(value, inverse);
    return channels == 0 ? turned : regroup(turned, channels, type.shape[0] / channels);
  }

 private:
  /// Rows that run over [outer, inner], in the order [inner, outer].
  Tensor regroup(const Tensor& matrix, std::int64_t outer, std::int64_t inner) const {
    return reshape(swapaxes(reshape(matrix, {outer, inner, type.shape[1]}), 0, 1), type.shape);
  }
};

/// How a model's state corresponds to a `state_dict`.
class Translation {
 public:
  std::vector<Weight> weights;
  /// The names of the batch norms' counts of batches, which Plait has no use for.
  std::vector<std::string> counters;

  template <class Slot>
  Translation(const StateLeaves<Slot>& leaves, const TorchLayers& layers, const io::StateDictOptions& options)
      : layers_(layers), options_(options) {
    std::map<std::uint64_t, std::string> first_paths;
    for (const auto& [path, leaf] : leaves) {
      if (const auto* variable = std::get_if<Variable>(&leaf)) {
        add(path, first_paths.try_emplace(variable->id(), path).first->second, variable->type());
        if (is_transposed_import(*variable)) weights.back().axes = torch_axes(variable->type().rank());
      } else if (const auto* slot = std::get_if<Slot*>(&leaf)) {
        add(path, path, (*slot)->type());
      }
    }
    for (const auto& [path, layer] : layers) {
      if (layer == TorchLayer::batch_norm) counters.push_back(renamed(below(path, "num_batches_tracked")));
    }
    for (const auto& [key, name] : options.names) {
      if (!keys_used_.contains(key)) fail("state_dict: no weight's name starts with ", quoted_name(key));
    }
    for (const auto& [path, channels] : options.flattened) {
      if (!is(path, TorchLayer::dense)) fail("state_dict: there is no Dense layer at ", quoted_name(path));
    }
    refuse_unlisted_images();
  }

 private:
  /// A dense layer or a convolution.
  struct Product {
    std::string path;
    bool is_convolution;
    std::int64_t inputs, outputs;
  };

  /// A dense layer that reads a flattened image has the same shape in either order, so a wrong one would go unnoticed.
  /// The model's code cannot be seen, but its sizes give such a layer away.
  void refuse_unlisted_images() const {
    for (auto dense = products_.begin(); dense != products_.end(); ++dense) {
      if (dense->is_convolution || options_.flattened.contains(dense->path)) continue;
      const auto refuse_if_image_of = [&](const Product& source) {
        const std::int64_t channels = source.outputs;
        if (!source.is_convolution || channels < 2 || dense->inputs <= channels || dense->inputs % channels != 0)
          return;
        const std::string name = quoted_name(dense->path);
        fail("state_dict: the ", dense->inputs, " inputs of ", name, " may be a flattened image from ",
             quoted_name(source.path),
             ", which PyTorch orders channels first and Plait last. If so, pass .flattened = {{", name,
             ", N}} for an image of N channels, likely ", channels, "; if not, pass that with N = 1");
      };
      if (dense != products_.begin()) refuse_if_image_of(*std::prev(dense));
      // Fields need not be in the order of their use, so any convolution may be the source if no layer fits exactly.
      const auto feeds_it = [&](const Product& other) { return &other != &*dense && other.outputs == dense->inputs; };
      if (std::ranges::none_of(products_, feeds_it))
        std::ranges::for_each(products_.rbegin(), products_.rend(), refuse_if_image_of);
    }
  }

  void add_product(const std::string& layer, const Shape& weight) {
    const auto [module, role] = Split(layer);
    const std::int64_t inputs = weight[weight.size() - 2];
    const std::int64_t outputs = weight[weight.size() - 1];
    if (is(layer, TorchLayer::transposed_convolution)) {
      products_.push_back({layer, true, outputs, inputs});
    } else if (is(module, TorchLayer::recurrent) && role == "recurrent") {
      products_.back().outputs = inputs;
    } else if (is(module, TorchLayer::attention) && role == "out") {
      products_.back().outputs = outputs;
    } else {
      products_.push_back({layer, !is(layer, TorchLayer::dense), inputs, outputs});
    }
  }

  bool is(const std::string& path, TorchLayer kind) const {
    const auto found = layers_.find(path);
    return found != layers_.end() && found->second == kind;
  }

  void add(const std::string& path, const std::string& first_path, const Type& type) {
    Weight weight{first_path, renamed(torch_name(path)), type, Dims::range(0, type.rank())};
    if (!names_.insert(weight.name).second) fail("state_dict: two weights have the name ", quoted_name(weight.name));
    const auto [layer, field] = Split(path);
    const bool is_dense = is(layer, TorchLayer::dense);
    const bool is_convolution = is(layer, TorchLayer::convolution) || is(layer, TorchLayer::transposed_convolution);
    if (field == "weight" && type.rank() >= 2 && (is_dense || is_convolution)) {
      add_product(layer, type.shape);
      weight.axes = torch_axes(type.rank());
      if (const auto image = options_.flattened.find(layer); image != options_.flattened.end()) {
        weight.channels = image->second;
        if (weight.channels < 1 || type.shape[0] % weight.channels != 0) {
          fail("state_dict: the ", type.shape[0], " inputs of ", quoted_name(layer), " cannot be an image with ",
               weight.channels, " channels");
        }
      }
    }
    weights.push_back(std::move(weight));
  }

  /// PyTorch's attention and recurrent modules hold the weights of their projections themselves.
  std::string torch_name(const std::string& path) const {
    const auto [dense, field] = Split(path);
    const auto [module, role] = Split(dense);
    if (is(module, TorchLayer::attention) && role == "qkv") return below(module, "in_proj_" + field);
    if (is(module, TorchLayer::attention) && role == "out") return below(module, "out_proj." + field);
    if (!is(module, TorchLayer::recurrent) || (role != "input" && role != "recurrent")) return path;
    const std::string stem = field + (role == "input" ? "_ih_l" : "_hh_l");
    const auto [stack, level] = Split(module);
    return is(stack, TorchLayer::stack) ? below(stack, stem + level) : below(module, stem + "0");
  }

  std::string renamed(const std::string& name) {
    for (std::string start = name;; start = Split(start).parent) {
      if (const auto found = options_.names.find(start); found != options_.names.end()) {
        keys_used_.insert(start);
        return below(found->second, name.substr(start.empty() || start == name ? start.size() : start.size() + 1));
      }
      if (start.empty()) return name;
    }
  }

  const TorchLayers& layers_;
  const io::StateDictOptions& options_;
  std::set<std::string> names_, keys_used_;
  std::vector<Product> products_;
};

}  // namespace

NamedTensors read_state_dict(const StateLeaves<const Tensor>& leaves, const TorchLayers& layers,
                             const io::StateDictOptions& options) {
  const Translation translation(leaves, layers, options);
  const NamedTensors state = read_state(leaves);
  NamedTensors entries;
  for (const Weight& weight : translation.weights) entries[weight.name] = weight.to_torch(state.at(weight.path));
  for (const std::string& name : translation.counters) entries[name] = tensor(0, i64);
  return entries;
}

void write_state_dict(const StateLeaves<Tensor>& leaves, const TorchLayers& layers, const NamedTensors& entries,
                      const io::StateDictOptions& options) {
  const Translation translation(leaves, layers, options);
  NamedTensors given = entries;
  for (const std::string& name : translation.counters) given.erase(name);

  std::set<std::string> covered;
  for (const Weight& weight : translation.weights) {
    const auto entry = given.find(weight.name);
    if (entry == given.end()) continue;
    covered.insert(weight.path);
    Tensor& value = entry->second;
    if (is_floating(value.dtype()) && is_floating(weight.type.dtype)) value = astype(value, weight.type.dtype);
  }
  std::map<std::string, Type> types;
  for (const Weight& weight : translation.weights) {
    if (given.contains(weight.name) || !covered.contains(weight.path)) types[weight.name] = weight.torch_type();
  }
  check_fit(types, given, {options.allow_missing, options.allow_extra}, "the state_dict");

  NamedTensors state;
  for (const Weight& weight : translation.weights) {
    if (!given.contains(weight.name)) continue;
    const Tensor value = weight.from_torch(given[weight.name]);
    const auto [earlier, is_new] = state.try_emplace(weight.path, value);
    if (!is_new && !all(earlier->second == value || (isnan(value) && isnan(earlier->second))).item<bool>()) {
      fail("load: the model ties ", quoted_name(weight.name), " to ", quoted_name(weight.path),
           ", but the state_dict gives them different values, so nothing was loaded");
    }
  }
  write_state(leaves, state, {.allow_missing = true}, "the state_dict");
}

}  // namespace plait::detail
