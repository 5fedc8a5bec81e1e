#include "collectives/arithmetic.hpp"

#include <array>
#include <cstring>
#include <functional>

namespace verbline::VERBLINE_ABI::detail::collectives {
namespace {

constexpr std::array<std::string_view, 15> kTypeNames{
    "bool",   "int8",    "int16",    "int32",   "int64",   "uint8",     "uint16",    "uint32",
    "uint64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};

// How the elements of a type lie in memory, and in which type they are computed.
template <class T>
struct Plain {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

// Both 16-bit formats round to the nearest, and on a tie to the even one. They use no branch, to be
// vectorised.
struct Bfloat16 {
  using Stored = std::uint16_t;
  static float widen(Stored bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
  static Stored narrow(float value) {
    const auto bits = std::bit_cast<std::int32_t>(value);
    const std::uint32_t rounded = static_cast<std::uint32_t>(bits) + 0x7fff + (bits >> 16 & 1);
    return static_cast<Stored>(((bits & 0x7fffffff) > 0x7f800000 ? 0x7fc00000 : rounded) >> 16);
  }
};

struct Float16 {
  using Stored = std::uint16_t;
  static constexpr std::int32_t kRebias = (127 - 15) << 23;
  static constexpr std::int32_t kInfinity = 0x7c00;
  static constexpr std::int32_t kSmallestNormal = 0x400;

  static std::int32_t choose(bool first, std::int32_t one, std::int32_t other) {
    return other ^ ((one ^ other) & -static_cast<std::int32_t>(first));
  }

  static float widen(Stored bits) {
    const std::int32_t magnitude = bits & 0x7fff;
    const std::int32_t normal = (magnitude << 13) + choose(magnitude >= kInfinity, 2 * kRebias, kRebias);
    const auto subnormal = std::bit_cast<std::int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    return std::bit_cast<float>(choose(magnitude < kSmallestNormal, subnormal, normal) | (bits & 0x8000)
                                                                                             << 16);
  }

  // From 0.5 on, a float's last bit is worth as much as a subnormal's, so the addition does the rounding.
  static Stored narrow(float value) {
    const auto bits = std::bit_cast<std::int32_t>(value);
    const std::int32_t magnitude = bits & 0x7fffffff;
    const std::int32_t normal = (magnitude - kRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const std::int32_t subnormal = std::bit_cast<std::int32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
                                   std::bit_cast<std::int32_t>(0.5F);
    const std::int32_t finite =
        choose(normal < kSmallestNormal, subnormal, choose(normal > kInfinity, kInfinity, normal));
    return static_cast<Stored>(choose(magnitude > 0x7f800000, 0x7e00, finite) | (bits >> 16 & 0x8000));
  }
};

// Whole blocks go through local arrays, which the compiler knows to be aligned and apart, and so vectorises.
template <class Format, class Apply>
void combine(std::byte* result, const std::byte* left, const std::byte* right, std::size_t bytes) {
  using Stored = typename Format::Stored;
  constexpr std::size_t kBlockBytes = 32;
  const auto run = [&]<std::size_t count>(std::size_t at) {
    std::array<Stored, count> ours;
    std::array<Stored, count> theirs;
    std::memcpy(&ours, left + at, sizeof ours);
    std::memcpy(&theirs, right + at, sizeof theirs);
    for (std::size_t index = 0; index < count; ++index)
      ours[index] = Format::narrow(Apply()(Format::widen(ours[index]), Format::widen(theirs[index])));
    std::memcpy(result + at, &ours, sizeof ours);
  };
  std::size_t at = 0;
  for (; at + kBlockBytes <= bytes; at += kBlockBytes)
    run.template operator()<kBlockBytes / sizeof(Stored)>(at);
  for (; at < bytes; at += sizeof(Stored)) run.template operator()<1>(at);
}

// Signed integers would overflow, and narrow ones be promoted to signed.
template <class Apply>
struct Wrapping {
  template <class T>
  T operator()(T left, T right) const {
    if constexpr (std::is_integral_v<T>) {
      using Unsigned = std::make_unsigned_t<decltype(left + right)>;
      return static_cast<T>(Apply()(static_cast<Unsigned>(left), static_cast<Unsigned>(right)));
    } else {
      return Apply()(left, right);
    }
  }
};

// A NaN wins, whichever side it is on.
template <class Compare>
struct Extreme {
  template <class T>
  T operator()(T left, T right) const {
    return Compare()(right, left) || right != right ? right
                                                    : left;  // NOLINT(misc-redundant-expression): a NaN
  }
};

template <class Format>
Combine combiner_of(Reduction reduction) {
  using Value = decltype(Format::widen({}));
  using enum Reduction;
  if (reduction == sum || (reduction == average && !std::is_integral_v<Value>))
    return combine<Format, Wrapping<std::plus<>>>;
  if (reduction == product) return combine<Format, Wrapping<std::multiplies<>>>;
  if constexpr (std::is_arithmetic_v<Value>) {
    if (reduction == min) return combine<Format, Extreme<std::less<>>>;
    if (reduction == max) return combine<Format, Extreme<std::greater<>>>;
  }
  if constexpr (std::is_integral_v<Value>) {
    if (reduction == bit_and) return combine<Plain<std::uint8_t>, Wrapping<std::bit_and<>>>;
    if (reduction == bit_or) return combine<Plain<std::uint8_t>, Wrapping<std::bit_or<>>>;
    if (reduction == bit_xor) return combine<Plain<std::uint8_t>, Wrapping<std::bit_xor<>>>;
  }
  return nullptr;
}

template <class Visit>
auto with_format(DataType type, Visit visit) {
  switch (type) {
    case DataType::int8: return visit(Plain<std::int8_t>());
    case DataType::int16: return visit(Plain<std::int16_t>());
    case DataType::int32: return visit(Plain<std::int32_t>());
    case DataType::int64: return visit(Plain<std::int64_t>());
    case DataType::boolean:
    case DataType::uint8: return visit(Plain<std::uint8_t>());
    case DataType::uint16: return visit(Plain<std::uint16_t>());
    case DataType::uint32: return visit(Plain<std::uint32_t>());
    case DataType::uint64: return visit(Plain<std::uint64_t>());
    case DataType::float16: return visit(Float16());
    case DataType::bfloat16: return visit(Bfloat16());
    case DataType::float32: return visit(Plain<float>());
    case DataType::float64: return visit(Plain<double>());
    case DataType::complex64: return visit(Plain<std::complex<float>>());
    case DataType::complex128: return visit(Plain<std::complex<double>>());
  }
  throw Error(Errc::bad_config, "a collective was given no known DataType");
}

}  // namespace

std::size_t size_of_element(DataType type) {
  return with_format(type, []<class Format>(Format /*format*/) { return sizeof(typename Format::Stored); });
}

std::string_view name_of_type(DataType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < kTypeNames.size() ? kTypeNames[index] : "an unknown type";
}

Combine combiner_for(DataType type, Reduction reduction) {
  using enum Reduction;
  const bool is_boolean = type == DataType::boolean;
  if (is_boolean && reduction == sum) reduction = max;
  const Combine found =
      with_format(type, [&]<class Format>(Format /*format*/) { return combiner_of<Format>(reduction); });
  if (found != nullptr) return found;
  throw Error(Errc::bad_config, "that Reduction does not apply to " + std::string(name_of_type(type)));
}

void divide_elements(DataType type, std::span<std::byte> elements, int divisor) {
  with_format(type, [&]<class Format>(Format /*format*/) {
    typename Format::Stored element{};
    using Value = decltype(Format::widen(element));
    for (std::size_t at = 0; at < elements.size(); at += sizeof element) {
      std::memcpy(static_cast<void*>(&element), &elements[at], sizeof element);
      if constexpr (!std::is_integral_v<Value>)
        element = Format::narrow(Format::widen(element) / Value(static_cast<float>(divisor)));
      std::memcpy(&elements[at], &element, sizeof element);
    }
  });
}

}  // namespace verbline::VERBLINE_ABI::detail::collectives
