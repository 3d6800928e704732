#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "plait/base/inline_vector.h"
#include "plait/tensor/tree.h"

// How the C++ arguments of a compiled function become a cache key and a list of run-time inputs.
namespace plait::detail {

/// The plain values that a key can hold.
template <class T>
concept KeyValue =
    ((std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= sizeof(std::uint64_t)) ||
    std::is_function_v<std::remove_pointer_t<T>> || std::same_as<T, std::string> || std::same_as<T, std::string_view> ||
    std::same_as<T, Dims> || std::same_as<T, std::vector<bool>> || std::same_as<T, Type> || std::same_as<T, Scalar>;

/// The arguments of one call, flattened. It borrows them.
class Arguments : public TreeVisitor {
 public:
  /// Structure, types and plain values, as words.
  InlineVector<std::uint64_t, 32> key;
  InlineVector<const Tensor*> tensors;
  /// Variables and generators.
  InlineVector<Cell*> cells;

  /// One of `tensors` that was made from a C++ `double`, which counts in full where it meets `f64`.
  struct Unrounded {
    std::size_t tensor;
    /// Unless the tensor is traced, and so knows its own.
    double value;
  };
  InlineVector<Unrounded, 2> numbers;
  bool keys_skipped_fields = true;

  Arguments() {}  // NOLINT(modernize-use-equals-default): "= default" would let callers zero the storage.

  template <class... Parameters>
  void add(const Parameters&... arguments) {
    // One address for each list of C++ types, for the life of the process.
    static char signature = 0;
    key.push_back(reinterpret_cast<std::uintptr_t>(&signature));
    (walk(arguments, *this), ...);
  }

  /// After `add`: `given` has `number_for` each argument.
  template <class... Parameters>
  void note_numbers([[maybe_unused]] std::span<const std::optional<double>> given, const Parameters&... arguments) {
    [[maybe_unused]] std::size_t i = 0;
    ((given[i] ? note_number(std::addressof(arguments), *given[i]) : void(), ++i), ...);
  }

  void structure(const auto& part) { leaf(part); }

  /// A trace captures what is in a skipped field, so it serves only calls that have the same there.
  template <class T>
  void fields_of(const T& node) {
    if (!keys_skipped_fields) return;
    std::apply([&](const auto&... skipped) { (add_identities(skipped), ...); }, FieldAccess::skipped_fields(node));
  }

  void leaf(const Tensor& tensor) {
    if (!tensor.defined()) return key.push_back(~std::uint64_t{0});
    const Array& array = tensor.array();
    add_type(array.type());
    tensors.push_back(&tensor);
    if (array.is_traced()) note_traced_number();
  }
  void leaf(const Variable& variable);
  void leaf(const random::Generator& generator);
  void leaf(const TargetVariables& targets);

  template <class T>
  void leaf(const T& value) {
    if constexpr ((std::is_arithmetic_v<T> || std::is_enum_v<T>) && sizeof(T) <= sizeof(std::uint64_t)) {
      std::uint64_t word = 0;
      std::memcpy(&word, &value, sizeof(T));
      key.push_back(word);
    } else if constexpr (std::is_function_v<std::remove_pointer_t<T>>) {
      key.push_back(reinterpret_cast<std::uintptr_t>(value));
    } else if constexpr (std::same_as<T, std::string> || std::same_as<T, std::string_view>) {
      add_text(value);
    } else if constexpr (std::same_as<T, Dims> || std::same_as<T, std::vector<bool>>) {
      key.push_back(value.size());
      for (const std::int64_t entry : value) key.push_back(entry);
    } else if constexpr (std::same_as<T, Type>) {
      add_type(value);
    } else if constexpr (std::same_as<T, Scalar>) {
      leaf(value.kind());
      leaf(value.to_bits(value.kind()));
    } else {
      static_assert(std::is_empty_v<T>,
                    "an argument of a compiled function must be a Tensor, Variable, Generator, number, enum or string, "
                    "or a standard container or PLAIT_FIELDS struct of those; pass what a pointer points to");
    }
  }

 private:
  /// Adds what can be told of a skipped tree.
  struct Identities : TreeVisitor {
    Arguments& arguments;

    /// A log or a cache would change in each call.
    template <class T>
    static constexpr bool takes_whole = PlainContainer<T>;

    void structure(const auto& part) { arguments.leaf(part); }
    template <class T>
    void leaf(const T& value) {
      if constexpr (std::same_as<T, Tensor>) {
        if (value.defined()) arguments.add_type(value.type());
        arguments.add_address(value.defined() ? &value.array() : nullptr);
      } else if constexpr (node_kind<T> == NodeKind::state) {
        arguments.key.push_back(value.defined() ? value.id() + 1 : 0);
      } else if constexpr (KeyValue<T>) {
        arguments.leaf(value);
      } else if constexpr (std::is_pointer_v<T>) {
        arguments.add_address(value);
      }
    }
  };

  template <class T>
  void add_identities(const T& skipped) {
    if constexpr (std::is_pointer_v<T>) {
      key.push_back(reinterpret_cast<std::uintptr_t>(skipped));
    } else if constexpr (is_a<T, std::function>) {
      add_target(skipped);
    } else if constexpr (is_tree<T>) {
      Identities identities{{}, *this};
      walk(skipped, identities);
    } else if constexpr (SmartPointer<T>) {
      add_address(skipped.get());
    }
  }

  /// What a lambda in there has captured is left to the rechecks.
  template <class Signature>
  void add_target([[maybe_unused]] const std::function<Signature>& function) {
#ifdef __cpp_rtti
    add_address(&function.target_type());
    if (const auto* target = function.template target<Signature*>()) leaf(*target);
#endif
  }

  void add_address(const void* address) { key.push_back(reinterpret_cast<std::uintptr_t>(address)); }
  void add_type(const Type& type) {
    std::uint64_t* words = key.grow(1 + type.rank());
    *words++ = static_cast<std::uint64_t>(type.rank()) << 8 | static_cast<std::uint64_t>(type.dtype);
    for (const std::int64_t size : type.shape) *words++ = size;
  }
  void note_number(const void* argument, double value);
  void note_traced_number();
  void add_text(std::string_view text);
  void add_cell(Cell& cell);

  std::uint64_t newest_cell_ = 0;
};

template <class Member>
struct DeclaredParameters;
template <class R, class... P, bool NoExcept>
struct DeclaredParameters<R (*)(P...) noexcept(NoExcept)> {
  using Types = std::tuple<std::remove_cvref_t<P>...>;
};
template <class R, class C, class... P, bool NoExcept>
struct DeclaredParameters<R (C::*)(P...) const noexcept(NoExcept)> : DeclaredParameters<R (*)(P...)> {};

/// What a generic parameter takes an argument as.
template <class Given>
using Deduced = std::conditional_t<std::convertible_to<const Given&, const char*>, std::string, Given>;

/// A tuple of the types that `F` takes these arguments as: the declared ones, unless `F` is generic or overloaded.
template <class F, class... Given>
constexpr auto parameters_of() {
  if constexpr (std::is_pointer_v<F>) {
    return std::type_identity<typename DeclaredParameters<F>::Types>();
  } else if constexpr (requires { typename DeclaredParameters<decltype(&F::operator())>::Types; }) {
    return std::type_identity<typename DeclaredParameters<decltype(&F::operator())>::Types>();
  } else {
    return std::type_identity<std::tuple<Deduced<Given>...>>();
  }
}
template <class F, class... Given>
using ParametersOf = typename decltype(parameters_of<F, Given...>())::type;

template <class Given, class Parameter>
concept Passable = std::derived_from<Given, Parameter> || std::convertible_to<const Given&, Parameter> ||
                   (std::same_as<Parameter, Tensor> && Number<Given>);

template <class Parameters, class... Given>
inline constexpr bool accepts = false;
template <class... Parameters, class... Given>
  requires(sizeof...(Parameters) == sizeof...(Given))
inline constexpr bool accepts<std::tuple<Parameters...>, Given...> = (Passable<Given, Parameters> && ...);

/// Refuses a conversion that changes a number by more than rounding: when compiling if the types show it, and
/// otherwise for the values that do not fit.
template <class Parameter, class Given>
void check_conversion([[maybe_unused]] const Given& given) {
  if constexpr (is_a<Parameter, std::optional> && is_a<Given, std::optional>) {
    if (given) check_conversion<typename Parameter::value_type>(*given);
  } else if constexpr (is_a<Parameter, std::optional>) {
    check_conversion<typename Parameter::value_type>(given);
  } else if constexpr (node_kind<Parameter> == NodeKind::tuple && node_kind<Given> == NodeKind::tuple) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      (check_conversion<std::remove_cvref_t<std::tuple_element_t<I, Parameter>>>(std::get<I>(given)), ...);
    }(std::make_index_sequence<std::tuple_size_v<Parameter>>());
  } else if constexpr (std::floating_point<Given>) {
    static_assert(
        requires(float real) { Parameter{real}; },
        "this floating argument would lose its fraction in an integer or boolean parameter; convert it yourself");
    if constexpr (std::floating_point<Parameter>) {
      const bool overflows = std::isfinite(given) && std::abs(given) > std::numeric_limits<Parameter>::max();
      if (overflows) fail("the argument ", given, " is too large for its floating parameter");
    }
  } else if constexpr (std::integral<Given> && Number<Parameter> && std::integral<Parameter>) {
    if (!Scalar(given).fits(dtype_of<Parameter>)) {
      fail("the argument ", given, " does not fit its parameter, whose type is ", dtype_of<Parameter>);
    }
  } else {
    static_assert(!std::same_as<Parameter, bool> || !std::is_pointer_v<std::decay_t<Given>>,
                  "text or a pointer would become true in a boolean parameter");
  }
}

/// The `double` that `as_parameter` rounds to a tensor, if it does.
template <class Parameter, class Given>
constexpr std::optional<double> number_for([[maybe_unused]] const Given& given) {
  if constexpr (std::same_as<Parameter, Tensor> && std::same_as<Given, double>) return given;
  return std::nullopt;
}

/// An argument as its parameter's type. A number for a `Tensor` becomes a run-time input.
template <class Parameter, class Given>
decltype(auto) as_parameter(const Given& given) {
  if constexpr (std::same_as<Parameter, Given> || std::derived_from<Given, Parameter>) {
    return static_cast<const Parameter&>(given);
  } else if constexpr (std::same_as<Parameter, Tensor> && Number<Given>) {
    return tensor(given);
  } else {
    check_conversion<Parameter>(given);
    return static_cast<Parameter>(given);
  }
}

}  // namespace plait::detail
