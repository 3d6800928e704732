#include <algorithm>
#include <array>
#include <limits>
#include <string>

#include "ops/axes.h"
#include "ops/promotion.h"
#include "plait/ops/dtypes.h"
#include "plait/ops/elementwise.h"
#include "plait/ops/manipulation.h"
#include "plait/ops/products.h"
#include "plait/ops/reductions.h"
#include "tensor/emit.h"

namespace plait {

namespace {

/// One character for each axis. The axes under an ellipsis get the codes from 1 up, counting from the last.
using Labels = std::string;

constexpr std::size_t absent = std::string::npos;

bool has(const Labels& labels, char label) { return labels.find(label) != absent; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

Labels unnamed_labels(int count) {
  Labels labels;
  for (int i = count; i > 0; --i) labels += static_cast<char>(i);
  return labels;
}

/// Those of `labels` that are in `others`, or that are not.
Labels only(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return !has(others, label); });
  return labels;
}
Labels except(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](char label) { return has(others, label); });
  return labels;
}

struct Term {
  Tensor value;
  Labels labels;

  Dims axes_of(const Labels& wanted) const {
    Dims axes;
    for (const char label : wanted) axes.push_back(static_cast<std::int64_t>(labels.find(label)));
    return axes;
  }

  /// The value with its axes in the order of `wanted`, and size 1 for those that it lacks.
  Tensor arranged(const Labels& wanted) const {
    Shape shape;
    for (const char label : wanted) shape.push_back(has(labels, label) ? value.shape(axes_of({label})[0]) : 1);
    return detail::with_shape(permute_dims(value, axes_of(only(wanted, labels))), shape);
  }

  /// Takes the diagonal of each pair of axes with one label.
  void merge_repeats() {
    for (std::size_t i = 0; i < labels.size();) {
      const char label = labels[i];
      const std::size_t twin = labels.find(label, i + 1);
      if (twin == absent) {
        ++i;
        continue;
      }
      value = diagonal(moveaxis(value, {static_cast<int>(i), static_cast<int>(twin)}, {-2, -1}));
      labels.erase(twin, 1).erase(i, 1).push_back(label);
    }
  }

  void sum_all_but(const Labels& needed) {
    const Labels summed = except(labels, needed);
    if (summed.empty()) return;
    value = astype(sum(value, axes_of(summed)), value.dtype());
    labels = only(labels, needed);
  }
};

Term contract(const Term& a, const Term& b, const Labels& needed) {
  const Labels shared = only(a.labels, b.labels);
  const Labels batch = only(shared, needed);
  const Labels summed = except(shared, needed);
  const Labels labels = batch + except(a.labels, shared) + except(b.labels, shared);
  // A matrix product pays only if there is both a sum and a row or column to reuse it for.
  if (summed.empty()) return {a.arranged(labels) * b.arranged(labels), labels};
  if (labels == batch) {
    const auto vectors = [&](const Term& term) { return flatten(term.arranged(batch + summed), std::ssize(batch)); };
    return {vecdot(vectors(a), vectors(b)), labels};
  }
  const ir::DotAxes axes{a.axes_of(summed), b.axes_of(summed), a.axes_of(batch), b.axes_of(batch)};
  return {detail::emit(ir::dot(axes), {a.value, b.value}), labels};
}

class Summation {
 public:
  Summation(std::string_view equation, const std::vector<Tensor>& operands) : equation_(equation) {
    std::string compact(equation);
    std::erase(compact, ' ');
    const std::size_t arrow = compact.find("->");
    read_inputs(std::string_view(compact).substr(0, arrow), operands);
    if (arrow == absent) {
      infer_output();
    } else {
      read_output(std::string_view(compact).substr(arrow + 2));
    }
  }

  Tensor evaluate() {
    for (Term& term : terms_) {
      drop_broadcast_axes(term);
      term.merge_repeats();
    }
    // A result that is only a step on the way must not be rounded to 16 bits.
    const DType dtype = terms_.front().value.dtype();
    bool has_steps = terms_.size() > 2;
    for (std::size_t i = 0; i < terms_.size(); ++i) has_steps |= !except(terms_[i].labels, needed_beyond(i, i)).empty();
    if (has_steps && terms_.size() > 1) {
      for (Term& term : terms_) term.value = astype(term.value, accumulator_of(dtype));
    }
    for (std::size_t i = 0; i < terms_.size(); ++i) terms_[i].sum_all_but(needed_beyond(i, i));
    while (terms_.size() > 1) {
      const auto [i, j] = cheapest_pair();
      terms_[i] = contract(terms_[i], terms_[j], needed_beyond(i, j));
      terms_.erase(terms_.begin() + static_cast<std::ptrdiff_t>(j));
    }
    return astype(terms_.front().arranged(output_), dtype);
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail("einsum: in '", equation_, "', ", parts...);
  }

  /// The labels of one side of a comma, with `unnamed` axes under its ellipsis.
  Labels expand(std::string_view written, int unnamed) const {
    Labels labels(written);
    const std::size_t dots = labels.find("...");
    if (dots != absent) labels.erase(dots, 3);
    if (!std::all_of(labels.begin(), labels.end(), is_letter)) {
      refuse("'", written, "' may hold only letters and one '...'");
    }
    if (dots != absent) labels.insert(dots, unnamed_labels(unnamed));
    return labels;
  }

  void read_inputs(std::string_view inputs, const std::vector<Tensor>& operands) {
    const std::int64_t count = std::count(inputs.begin(), inputs.end(), ',') + 1;
    if (count != std::ssize(operands)) refuse("there are ", count, " terms, but got ", operands.size(), " tensors");
    const DType dtype = detail::promote("einsum", operands);
    if (dtype == boolean) refuse("the tensors must be numbers, but all are bool; convert one with astype");
    sizes_.fill(1);
    for (const Tensor& x : operands) {
      const std::string_view written = inputs.substr(0, inputs.find(','));
      inputs.remove_prefix(std::min(written.size() + 1, inputs.size()));
      const auto unnamed = static_cast<int>(x.rank() - std::ssize(expand(written, 0)));
      const Labels labels = expand(written, unnamed);
      if (std::ssize(labels) != x.rank()) refuse("'", written, "' does not name each axis of ", x.shape());
      unnamed_ = std::max(unnamed_, unnamed);
      terms_.push_back({astype(x, dtype), labels});
      note_sizes(terms_.back());
    }
  }

  void note_sizes(const Term& term) {
    for (int axis = 0; axis < term.value.rank(); ++axis) {
      const char label = term.labels[axis];
      const std::int64_t size = term.value.shape()[axis];
      const std::int64_t twin = term.value.shape(term.axes_of({label})[0]);
      std::int64_t& known = sizes_[static_cast<unsigned char>(label)];
      if (size != twin || (size != 1 && known != 1 && known != size)) {
        refuse("'", is_letter(label) ? Labels{label} : "...", "' has both size ", size != twin ? twin : known,
               " and, in ", term.value.shape(), ", size ", size);
      }
      if (size != 1) known = size;
    }
  }

  Labels input_labels() const {
    Labels labels;
    for (const Term& term : terms_) labels += term.labels;
    return labels;
  }

  /// Without an arrow, the result has the ellipsis and then the letters that appear once, in order.
  void infer_output() {
    output_ = unnamed_labels(unnamed_);
    const Labels inputs = input_labels();
    for (char label = 'A'; label <= 'z'; ++label) {
      if (std::count(inputs.begin(), inputs.end(), label) == 1) output_ += label;
    }
  }

  void read_output(std::string_view written) {
    output_ = expand(written, unnamed_);
    if (unnamed_ > 0 && !has(output_, 1)) refuse("the result needs '...' too");
    for (const char label : output_) {
      if (!has(input_labels(), label)) refuse("the result's '", label, "' is in no operand");
      if (output_.find(label) != output_.rfind(label)) refuse("the result has '", label, "' twice");
    }
  }

  std::int64_t size_of_label(char label) const { return sizes_[static_cast<unsigned char>(label)]; }

  /// An axis of size 1 whose label is longer elsewhere has no bearing on the sum.
  void drop_broadcast_axes(Term& term) const {
    for (int axis = term.value.rank() - 1; axis >= 0; --axis) {
      if (term.value.shape()[axis] == size_of_label(term.labels[axis])) continue;
      term.value = squeeze(term.value, axis);
      term.labels.erase(axis, 1);
    }
  }

  /// The labels of the result and of all terms but these two.
  Labels needed_beyond(std::size_t i, std::size_t j) const {
    Labels needed = output_;
    for (std::size_t k = 0; k < terms_.size(); ++k) {
      if (k != i && k != j) needed += terms_[k].labels;
    }
    return needed;
  }

  std::pair<std::size_t, std::size_t> cheapest_pair() const {
    std::pair<std::size_t, std::size_t> best(0, 1);
    double smallest = std::numeric_limits<double>::infinity();
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      for (std::size_t j = i + 1; j < terms_.size(); ++j) {
        const Labels both = terms_[i].labels + except(terms_[j].labels, terms_[i].labels);
        double size = 1;
        for (const char label : only(both, needed_beyond(i, j))) size *= static_cast<double>(size_of_label(label));
        if (size < smallest) best = {i, j};
        smallest = std::min(smallest, size);
      }
    }
    return best;
  }

  std::string_view equation_;
  std::vector<Term> terms_;
  Labels output_;
  int unnamed_ = 0;
  std::array<std::int64_t, 128> sizes_{};
};

}  // namespace

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands) {
  return Summation(equation, operands).evaluate();
}

}  // namespace plait
