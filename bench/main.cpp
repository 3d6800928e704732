#include <fnmatch.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "trial.h"

namespace plait::bench {
namespace {

/// The case of that name, or else all whose names start with it. A * stands for anything. Growth runs only when named.
Cases matching(const std::string& prefix) {
  Cases cases;
  for (const Cases& group : {small_cases(), network_cases(), search_cases(), agent_cases(), remote_cases(),
                             sweep_cases(), wide_cases(), data_cases(), growth_cases()}) {
    for (const Case& each : group) {
      if (each.name == prefix || each.name + "/first-call" == prefix) return {each};
      if (each.name.starts_with("growth/") && !prefix.starts_with("growth")) continue;
      if (fnmatch((prefix + "*").c_str(), each.name.c_str(), 0) == 0 && !each.on_demand) cases.push_back(each);
    }
  }
  if (cases.empty()) fail("no case starts with \"", prefix, "\"; --list names them all");
  return cases;
}

}  // namespace
}  // namespace plait::bench

int main(int argc, char** argv) try {
  using namespace plait::bench;
  std::vector<std::string> prefixes{""};
  std::string folder, device = "cpu", dtype = "f32";
  bool list = false, imported = false;
  std::optional<double> sample;
  CLI::App app("Times Plait on random inputs, and prints a JSON line for each case.");
  app.add_option("WORKLOAD", prefixes, "A workload, a case, or the start of some cases' names (default: all)");
  app.add_flag("--list", list, "Name the cases, and run none");
  app.add_option("--sample", sample, "Seconds for each sample: more for a profiler")->check(CLI::PositiveNumber);
  app.add_flag_callback("--brief", [&] { sample = 0.005; }, "Take samples of milliseconds, as the sweep always does");
  auto* save = app.add_option("--save", folder, "Write each case's inputs, weights and results under this folder");
  app.add_flag("--onnx", imported, "Infer with the model.onnx in each case's saved folder")->needs(save);
  app.add_option("--device", device, "Where the work runs. The crowd's batches use all of a platform or a list");
  app.add_option("--dtype", dtype, "Of the weights in inference, and of the products in training")
      ->check(CLI::IsMember({"f32", "bf16"}));
  CLI11_PARSE(app, argc, argv);

  Cases cases;
  for (const std::string& prefix : prefixes) std::ranges::copy(matching(prefix), std::back_inserter(cases));
  for (const Case& each : cases) {
    if (list) {
      std::cout << each.name << '\n';
    } else if (cases.size() > 1 && (each.name.starts_with("memory/") || each.name.starts_with("growth/"))) {
      std::cerr << each.name << " is skipped: it measures the process's peak memory, so name it alone\n";
    } else {
      each.run({each.name, folder, sample, plait::devices(device), plait::devices(device).front(),
                dtype == "bf16" ? plait::bf16 : plait::f32, imported});
    }
  }
} catch (const std::exception& error) {
  std::cerr << "plait-bench: " << error.what() << '\n';
  return 1;
}
