#include "plait/transforms/arguments.h"

#include <algorithm>

#include "tensor/cell.h"
#include "tensor/traced_number.h"

namespace plait::detail {

void Arguments::leaf(const Variable& variable) {
  key.push_back(!variable.defined() ? 0 : variable.trainable() ? 1 : 2);
  if (!variable.defined()) return;
  add_type(variable.type());
  add_cell(variable.cell());
}

void Arguments::leaf(const random::Generator& generator) {
  key.push_back(generator.defined() ? 1 : 0);
  if (generator.defined()) add_cell(generator.cell());
}

void Arguments::leaf(const TargetVariables& targets) {
  key.push_back(targets.variables.size());
  for (const auto& [path, variable] : targets.variables) add_cell(variable.cell());
}

void Arguments::note_number(const void* argument, double value) {
  numbers.push_back(
      {static_cast<std::size_t>(std::find(tensors.begin(), tensors.end(), argument) - tensors.begin()), value});
}

void Arguments::note_traced_number() {
  const std::size_t last = tensors.size() - 1;
  if (TracedNumber::of(*tensors[last])) numbers.push_back({last, 0});
}

void Arguments::add_text(std::string_view text) {
  key.push_back(text.size());
  for (std::size_t done = 0; done < text.size(); done += sizeof(std::uint64_t)) {
    std::uint64_t word = 0;
    std::memcpy(&word, text.data() + done, std::min(sizeof(word), text.size() - done));
    key.push_back(word);
  }
}

void Arguments::add_cell(Cell& cell) {
  // The key holds the position of the first argument that is this state. A model's variables mostly come in the
  // order in which they were made, and one newer than all so far needs no search.
  const bool is_newest = cells.empty() || cell.id() > newest_cell_;
  key.push_back(is_newest ? cells.size() : std::ranges::find(cells, cell.id(), &Cell::id) - cells.begin());
  if (is_newest) newest_cell_ = cell.id();
  cells.push_back(&cell);
}

}  // namespace plait::detail
