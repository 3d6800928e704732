#include "classifier.h"

#include <plait/base/replace_file.h>

#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

namespace plait::examples {
namespace {

using nlohmann::json;

/// What timm and torchvision call the layers.
io::StateDictOptions torch_names(const ResNet50& network) {
  io::StateDictOptions options{.names = {{"stem.conv", "conv1"}, {"stem.norm", "bn1"}, {"out", "fc"}},
                               .flattened = {{"out", 1}}};
  int stage = 0, place = 0;
  for (std::size_t i = 0; i < network.blocks.size(); ++i, ++place) {
    const bool starts_stage = network.blocks[i].shortcut.has_value();
    if (starts_stage) {
      ++stage;
      place = 0;
    }
    const std::string ours = "blocks." + std::to_string(i) + ".";
    const std::string theirs = "layer" + std::to_string(stage) + "." + std::to_string(place) + ".";
    const auto rename = [&](const std::string& layer, const std::string& conv, const std::string& norm) {
      options.names[ours + layer + ".conv"] = theirs + conv;
      options.names[ours + layer + ".norm"] = theirs + norm;
    };
    rename("narrow", "conv1", "bn1");
    rename("middle", "conv2", "bn2");
    rename("widen", "conv3", "bn3");
    if (starts_stage) rename("shortcut", "downsample.0", "downsample.1");
  }
  return options;
}

/// Calls `use(contents)`, and names the file if that fails.
template <class Use>
void read_json(const std::string& path, const Use& use) try {
  std::ifstream file(path);
  if (!file) fail("there is no such file, or it may not be read");
  use(json::parse(file));
} catch (const std::exception& error) {
  fail("cannot read ", path, ": ", error.what());
}

void name_classes(std::vector<std::string>& classes, const json& config) {
  const bool listed = config.contains("label_names");
  const json& names = config.at(listed ? "label_names" : "id2label");
  if (names.size() != classes.size()) fail("it names ", names.size(), " classes, but the network has ", classes.size());
  for (std::size_t i = 0; i < classes.size(); ++i)
    (listed ? names.at(i) : names.at(std::to_string(i))).get_to(classes[i]);
}

Preprocessing preprocessing_of(const json& settings) {
  const std::string filter = settings.at("interpolation");
  if (filter != "bicubic" && filter != "bilinear")
    fail("the interpolation must be bicubic or bilinear, but is ", filter);
  const Preprocessing found{settings.at("input_size").at(1), settings.at("crop_pct"),
                            filter == "bicubic" ? Filter::bicubic : Filter::bilinear, settings.at("mean"),
                            settings.at("std")};
  if (found.size < smallest_size || found.size > largest_size || settings["input_size"].at(2) != found.size) {
    fail("the input must be a square of ", smallest_size, " to ", largest_size, " pixels, but is ",
         settings["input_size"].dump());
  }
  if (found.share < 0.1 || found.share > 1) fail("crop_pct must be from 0.1 to 1, but is ", found.share);
  return found;
}

}  // namespace

Classifier Classifier::load(const std::string& folder) {
  const std::string weights_path = folder + "/model.safetensors";
  const NamedTensors weights = io::read_safetensors(weights_path).tensors;
  if (!weights.contains("fc.bias")) fail(weights_path, " must hold a ResNet-50 as timm names it, but has no fc.bias");
  const std::int64_t count = weights.at("fc.bias").size();
  Classifier loaded{ResNet50(random::Generator(0), count)};
  io::load_state_dict(loaded.network, weights, torch_names(loaded.network));

  for (std::int64_t i = 0; i < count; ++i) loaded.classes.push_back("class " + std::to_string(i));
  read_json(folder + "/config.json", [&](const json& config) {
    // Other networks have weights of the same shapes, and another stride or activation.
    const std::string architecture = config.at("architecture");
    if (architecture != "resnet50") fail("the architecture must be resnet50, but is ", architecture);
    loaded.preprocessing = preprocessing_of(config.at("pretrained_cfg"));
    if (config.contains("label_names")) name_classes(loaded.classes, config);
  });
  return loaded;
}

void Classifier::save(const std::string& folder) const {
  io::write_safetensors(folder + "/model.safetensors", io::state_dict(network, torch_names(network)));
  const json settings = {{"input_size", {3, preprocessing.size, preprocessing.size}},
                         {"crop_pct", preprocessing.share},
                         {"interpolation", preprocessing.filter == Filter::bicubic ? "bicubic" : "bilinear"},
                         {"mean", preprocessing.mean},
                         {"std", preprocessing.deviation},
                         {"num_classes", classes.size()}};
  const json config = {{"architecture", "resnet50"},
                       {"num_classes", classes.size()},
                       {"label_names", classes},
                       {"pretrained_cfg", settings}};
  // A folder's name need not be UTF-8.
  const std::string contents = config.dump(2, ' ', false, json::error_handler_t::replace);
  try {
    detail::replace_file(folder + "/config.json", std::array<std::string_view, 2>{contents, "\n"});
  } catch (const Error& error) {
    fail(folder, "/config.json: ", error.what());
  }
}

void Classifier::load_labels(const std::string& path) {
  read_json(path, [&](const json& config) { name_classes(classes, config); });
}

Tensor Classifier::read(const std::string& path) const {
  return centre_crop(read_picture(path), preprocessing.size, preprocessing.share, preprocessing.filter);
}

Tensor Classifier::operator()(const Tensor& pictures, nn::Mode mode) const {
  const auto for_channels = [](const std::array<double, 3>& values) {
    return tensor({values[0], values[1], values[2]});
  };
  const Tensor x = (pictures / 255.0 - for_channels(preprocessing.mean)) / for_channels(preprocessing.deviation);
  return astype(network(x, mode), f32);
}

}  // namespace plait::examples
