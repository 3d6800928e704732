#include "onnx/clues.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>

#include "onnx/files.h"

namespace plait::onnx {
namespace {

/// About how many elements of a large tensor are looked at.
constexpr std::int64_t sample_size = 1 << 14;
/// Fewer elements than this form a pattern by chance.
constexpr std::size_t least_pattern = 8;

/// Whole rows from both ends of the tensor.
Floats sample_of(const Tensor& tensor, std::int64_t row) {
  const std::int64_t count = row > sample_size ? sample_size : sample_size / row * row;
  if (tensor.size() <= 2 * count) return tensor.to_vector<double>();
  const std::shared_ptr<const void> elements = host_data(tensor);
  const std::string_view bytes(static_cast<const char*>(elements.get()), tensor.type().bytes());
  const std::size_t length = count * size_of(tensor.dtype());
  const std::string ends = std::string(bytes.substr(0, length)).append(bytes.substr(bytes.size() - length));
  return tensor_from_bytes(ends, {tensor.dtype(), {2 * count}}).to_vector<double>();
}

/// It stops counting once there are over `most`.
std::size_t count_distinct(const Floats& numbers, std::size_t most) {
  std::set<double> seen;
  for (auto next = numbers.begin(); next != numbers.end() && seen.size() <= most; ++next) seen.insert(*next);
  return seen.size();
}

bool are_multiples(const Floats& numbers, double unit) {
  return std::ranges::all_of(numbers, [&](double x) { return std::round(x / unit) * unit == x; });
}

bool rows_turn_once(const Floats& numbers, std::size_t row) {
  const int most_turns = numbers.size() >= 2 * least_pattern ? 1 : 0;
  if (numbers.size() < least_pattern || row < 4) return false;
  int turns = 0;
  double direction = 0;
  for (std::size_t i = 1; i < numbers.size(); ++i) {
    const double step = numbers[i] - numbers[i - 1];
    if (i % row == 0) {
      direction = turns = 0;
    } else if (step != 0) {
      if (step * direction < 0 && ++turns > most_turns) return false;
      direction = step;
    }
  }
  return true;
}

/// The words of the last part of a name that is not a number: "blocks.0/rope_cos/3" has "rope" and "cos".
Names last_words(const std::string& name) {
  Names words;
  bool in_word = false, new_part = false;
  for (const char letter : name) {
    const char lower = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    if (lower < 'a' || lower > 'z') {
      in_word = false;
      new_part = new_part || letter == '.' || letter == '/';
      continue;
    }
    if (std::exchange(new_part, false)) words.clear();
    if (!std::exchange(in_word, true)) words.emplace_back();
    words.back() += lower;
  }
  return words;
}

Clues::Name kind_of_name(const std::string& name, bool is_single) {
  using Words = std::initializer_list<std::string_view>;
  const Names words = last_words(name);
  const auto has = [&](Words wanted) { return std::ranges::find_first_of(words, wanted) != words.end(); };
  if (words.empty()) return Clues::Name::generated;
  if (words.back() == "weight" || words.back() == "token") return Clues::Name::weight;
  if (has({"action", "alibi", "anchor", "anchors", "basis",  "coords",  "cos", "eps", "epsilon",  "freq",
           "freqs",  "mask",  "mean",   "rope",    "rotary", "running", "sin", "var", "variance", "window"}) ||
      (has({"std"}) && !has({"log"}))) {
    return Clues::Name::constant;
  }
  if (has({"beta", "bias", "gain", "gamma", "kernel", "lambda", "logit", "weights"})) return Clues::Name::weight;
  // Some exporters call every tensor "w", scales too.
  if (!is_single && has({"embed", "embedding", "embeddings", "w", "weight"})) return Clues::Name::weight;
  if (has({"const", "constant", "full", "ones", "onnx", "scalar", "val", "where", "zeros"}))
    return Clues::Name::generated;
  return Clues::Name::other;
}

}  // namespace

Clues::Clues(const std::string& name_in_file, const Tensor& tensor)
    : shape(tensor.shape()), name(kind_of_name(name_in_file, tensor.size() == 1)) {
  std::int64_t row = 1;
  for (const std::int64_t size : shape) row = size > 1 ? size : row;
  is_vector = row == tensor.size();
  const Floats numbers = sample_of(tensor, row);
  has_huge = std::ranges::any_of(numbers, [](double x) { return !(std::abs(x) < 9'000); });
  if (has_huge) return;
  const std::size_t size = numbers.size(), distinct = count_distinct(numbers, least_pattern);
  if (distinct == 1) {
    uniform = numbers[0];
    is_regular = numbers[0] != 0 && !is_vector;  // A box blur, say.
    return;
  }

  double peak = 0, squares = 0;
  for (const double x : numbers) {
    peak = std::max(peak, std::abs(x));
    squares += x * x;
  }
  // The first position has a cosine of exactly 1, and a sine of exactly 0, for each frequency.
  const auto times = [&](double x) { return std::ranges::count(numbers, x); };
  const auto is_bit = [](double x) { return x == 0 || x == 1; };
  bool first_column_is_bits = true;
  for (std::size_t i = 0; i < size; i += row) first_column_is_bits = first_column_is_bits && is_bit(numbers[i]);
  const bool starts_at_zero =
      first_column_is_bits || std::ranges::all_of(std::span(numbers).first(std::min<std::size_t>(row, size)), is_bit);
  const bool is_wave = starts_at_zero && peak <= 1 && (times(1) > 1 || (times(0) > 1 && peak > 0.84));
  const bool is_banded = std::ranges::min(numbers) == 0 && 4 * times(0) > 3 * std::ssize(numbers);
  const bool has_few = distinct <= least_pattern && 2 * distinct <= size + 1 && are_multiples(numbers, 1.0 / 256);
  const bool is_mirrored = std::equal(numbers.begin(), numbers.end(), numbers.rbegin());

  is_round = are_multiples(numbers, 0.25);
  is_smooth = rows_turn_once(numbers, row);
  if (size < least_pattern) return;
  is_two_valued = distinct == 2;
  const bool is_clipped = 20 * times(-peak) > std::ssize(numbers);
  is_sinusoid = !is_vector && !is_clipped && times(peak) > 1 && std::abs(squares / size / (peak * peak) - 0.5) < 0.04;
  is_regular = is_two_valued || is_sinusoid || is_wave || is_banded || has_few || is_mirrored;
}

}  // namespace plait::onnx
