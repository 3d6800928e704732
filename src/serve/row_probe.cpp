#include "serve/row_probe.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <random>

#include "plait/ops/dtypes.h"

// All of this works on the host, so that it compiles nothing.
namespace plait::detail {
namespace {

using Numbers = std::vector<double>;

std::int64_t rows_of(const Tensors& batch) { return batch[0].shape(0); }

std::string_view row_of(const void* elements, const Type& type, std::int64_t row) {
  const std::size_t bytes = type.bytes() / type.shape[0];
  return {static_cast<const char*>(elements) + row * bytes, bytes};
}

/// Row i is row `source(i)` of the rows of `a` followed by those of `b`.
Tensors rearranged(const Tensors& a, const Tensors& b, FunctionRef<std::int64_t(std::int64_t)> source) {
  Tensors batch;
  const std::int64_t rows = rows_of(a);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const std::array elements = {host_data(a[i]), host_data(b[i])};
    const auto fill = [&](void* destination) {
      auto* next = static_cast<char*>(destination);
      for (std::int64_t row = 0; row < rows; ++row) {
        next = std::ranges::copy(row_of(elements[source(row) / rows].get(), a[i].type(), source(row) % rows), next).out;
      }
    };
    batch.push_back(make_tensor(a[i].type(), fill).to(a[i].device()));
  }
  return batch;
}

/// Floats grow by a random share, and by more if `far`. Integers may be indices or counts, so they change only if
/// `far`, and then by one, and toward 0 unless they are 0.
Tensors made_up(const Tensors& batch, bool far) {
  std::minstd_rand random(far ? 1 : 2);
  const auto share = [&] { return static_cast<double>(random()) / std::minstd_rand::max(); };
  return map_tensors(batch, [&](const Tensor& x) {
    const bool floats = is_floating(x.dtype());
    if (!floats && !far) return x;
    const Numbers old = x.to_vector<double>();
    const std::size_t width = size_of(x.dtype()), row_size = old.size() / x.shape(0);
    const auto fill = [&](void* destination) {
      for (std::size_t i = 0; i < old.size(); ++i) {
        double changed = old[i];
        if (floats) {
          changed += std::max(std::abs(changed), 1.0) * (far ? 0.5 + share() : share() / 2);
        } else if (i % row_size == 0 || share() < 0.5) {
          changed += changed > 0 ? -1 : 1;
        }
        const std::uint64_t bits = Scalar(changed).to_bits(x.dtype());
        std::memcpy(static_cast<char*>(destination) + i * width, &bits, width);
      }
    };
    return make_tensor(x.type(), fill).to(x.device());
  });
}

/// By how much two elements differ, beyond what rounding explains. Nothing is learned from an infinity or a NaN.
double difference(double a, double b, DType dtype) {
  if (!std::isfinite(a - b)) return 0;
  const double rounding = is_floating(dtype) ? std::max(1e-4, 8 * finfo(dtype).eps) : 0;
  return std::max(std::abs(a - b) - rounding * std::abs(a), 0.0);
}

/// The median of the differences that are not 0, or 0.
double typical_difference(const Numbers& a, const Numbers& b, DType dtype) {
  Numbers all;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (const double each = difference(a[i], b[i], dtype); each > 0) all.push_back(each);
  }
  if (all.empty()) return 0;
  const auto middle = all.begin() + std::ssize(all) / 2;
  std::ranges::nth_element(all, middle);
  return *middle;
}

/// The joined batches take runs of `run_length` rows from `a` and `b` in turn. `alone` holds the outputs for those two.
Mixing probe_runs(const Recording& recording, const Tensors& a, const Tensors& b, const std::array<Tensors, 2>& alone,
                  std::int64_t run_length) try {
  const std::int64_t rows = rows_of(a);
  const auto is_first = [&](std::int64_t row) { return row / run_length % 2 == 0; };
  const auto in_turn = [&](std::int64_t row) { return is_first(row) ? row : rows + row; };
  const std::array outputs = {alone[0], alone[1], recording.replay(rearranged(a, b, in_turn)),
                              recording.replay(rearranged(b, a, in_turn))};
  Mixing found = Mixing::unknown;
  for (std::size_t i = 0; i < outputs[0].size(); ++i) {
    const Type type = outputs[0][i].type();
    if (type.rank() == 0 || type.shape[0] != rows) return Mixing::unknown;
    const auto numbers = [&](int run) { return outputs[run][i].to_vector<double>(); };
    const Numbers of_a = numbers(0), of_b = numbers(1), of_ab = numbers(2), of_ba = numbers(3);
    // An element near 0 may be what is left of large ones, so rounding is also measured against a real change.
    const double change = typical_difference(of_a, of_b, type.dtype);
    if (change > 0) found = Mixing::absent;
    for (std::int64_t j = 0; j < type.size(); ++j) {
      const bool first = is_first(j / (type.size() / rows));
      const double leak = std::max(difference(of_a[j], (first ? of_ab : of_ba)[j], type.dtype),
                                   difference(of_b[j], (first ? of_ba : of_ab)[j], type.dtype));
      if (leak > change / (size_of(type.dtype) == 2 ? 10 : 1000)) return Mixing::present;
    }
  }
  return found;
} catch (const std::exception&) {
  return Mixing::unknown;
}

/// Halves part the rows that are far from each other, and alternation parts neighbours.
Mixing probe(const Recording& recording, const Tensors& a, const Tensors& b) try {
  const std::array alone = {recording.replay(a), recording.replay(b)};
  const Mixing by_halves = probe_runs(recording, a, b, alone, rows_of(a) / 2);
  if (by_halves == Mixing::present || rows_of(a) < 4) return by_halves;
  return std::max(by_halves, probe_runs(recording, a, b, alone, 1));
} catch (const std::exception&) {
  return Mixing::unknown;
}

}  // namespace

Mixing probe_with_made_up_rows(const Recording& recording, const Tensors& batch) {
  // Dynamic quantization scales by the range of the whole batch, which changes only the rounding, but by a lot.
  if (recording.is_quantized) return Mixing::absent;
  if (recording.trusts_inputs) return Mixing::unknown;
  return probe(recording, made_up(batch, false), made_up(batch, true));
}

Mixing probe_with_own_rows(const Recording& recording, const Tensors& batch) {
  return probe(recording, batch, rearranged(batch, batch, [&](std::int64_t row) { return rows_of(batch) - 1 - row; }));
}

bool has_different_rows(const Tensors& batch) {
  return std::ranges::any_of(batch, [](const Tensor& x) {
    const std::shared_ptr<const void> elements = host_data(x);
    return row_of(elements.get(), x.type(), 0) != row_of(elements.get(), x.type(), x.shape(0) - 1);
  });
}

}  // namespace plait::detail
