// Collective operations among a fixed set of processes, which carry on through broken links.
#pragma once
#include <bit>
#include <complex>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "verbline/runtime.hpp"

namespace verbline {
inline namespace VERBLINE_ABI {

enum class DataType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128
};

// Integers wrap round, and have no average. For booleans, sum and max mean `or`, and product and min mean
// `and`.
enum class Reduction : std::uint8_t { sum, product, min, max, bit_and, bit_or, bit_xor, average };

namespace detail {

namespace collectives {
class CommunicatorState;
struct Operation;
}  // namespace collectives

template <class T>
constexpr DataType data_type_of() {
  using enum DataType;
  if constexpr (std::is_same_v<T, bool>) {
    return boolean;
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::byte>) {
    return DataType{static_cast<std::uint8_t>(static_cast<int>(std::is_signed_v<T> ? int8 : uint8) +
                                              std::countr_zero(sizeof(T)))};
  } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
    return sizeof(T) == sizeof(float) ? float32 : float64;
  } else {
    static_assert(std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>,
                  "a collective moves numbers: give it std::as_writable_bytes of anything else");
    return sizeof(T) == sizeof(std::complex<float>) ? complex64 : complex128;
  }
}

// Numbers that lie in a row. It does not own them.
template <class Void>
struct Row {
  Row() = default;
  Row(Void* first, std::size_t its_count, DataType its_type)
      : data(first), count(its_count), type(its_type) {}
  template <std::ranges::contiguous_range Range>
  requires std::ranges::borrowed_range<Range> &&
      std::is_convertible_v < std::remove_reference_t<std::ranges::range_reference_t<Range>>
  *, Void* >
         Row(Range&& range)  // NOLINT(google-explicit-constructor,bugprone-forwarding-reference-overload):
                             // as std::span
      : Row(std::ranges::data(range), std::ranges::size(range),
            data_type_of<std::ranges::range_value_t<Range>>()) {}
  template <class Other>
  requires std::is_convertible_v<Other*, Void*> Row(const Row<Other>& other)
      : Row(other.data, other.count, other.type) {}  // NOLINT(google-explicit-constructor)

  Void* data = nullptr;
  std::size_t count = 0;
  DataType type = DataType::uint8;
};

}  // namespace detail

// Each is made from a vector, an array or a span of numbers, or from a pointer, a count and a DataType.
using Elements = detail::Row<void>;
using ConstElements = detail::Row<const void>;

// An operation that has begun. Its memory belongs to it until it has ended. Move-only and thread-safe.
// Operations advance only while some thread is in wait() or test() of any Work of their Communicator.
// Destroying one that has not ended aborts the Communicator, after which nothing touches the memory.
class [[nodiscard]] Work {
 public:
  VERBLINE_API Work(std::shared_ptr<detail::collectives::CommunicatorState>,
                    std::shared_ptr<detail::collectives::Operation>);  // internal
  Work(Work&&) noexcept = default;
  VERBLINE_API Work& operator=(Work&&) noexcept;
  VERBLINE_API ~Work();

  // Throws why it failed. If `timeout` passes, it aborts the Communicator with timed_out. Not for callbacks.
  VERBLINE_API void wait(Timeout timeout = forever) const;
  // Whether it has succeeded, after waiting up to `patience`. Throws why it failed.
  VERBLINE_API bool test(Timeout patience = {}) const;
  VERBLINE_API int source() const;  // of a receive that has succeeded

 private:
  std::shared_ptr<detail::collectives::CommunicatorState> state_;
  std::shared_ptr<detail::collectives::Operation> operation_;
};

// One rank's place among all. Every rank must begin the same collectives in the same order; a difference
// fails them all with bad_config. Any failure is final, and reaches every rank. The calls that give a Work
// never wait, and throw bad_config for arguments that cannot be right. Move-only and thread-safe.
class VERBLINE_API Communicator {
 public:
  static constexpr int kAnyRank = -1;
  static constexpr int kMaxRanks = 1024;

  // `addresses` has each rank's Listener::address(), in order. `name` is the same at all of them. No mailbox
  // may have it, and no earlier Communicator of theirs: a slow rank could not tell the two apart. It connects
  // in the background, so the ranks must all be made within connect_timeout.
  Communicator(Runtime&, std::string_view name, int rank, std::span<const std::string> addresses);
  Communicator(Communicator&&) noexcept = default;
  Communicator& operator=(Communicator&&) noexcept;
  ~Communicator();  // fails unfinished work, and closes its endpoints without waiting

  int rank() const;
  int size() const;

  Work barrier();
  Work broadcast(Elements, int root);
  // In place. The result has the same bits on every rank and in every run with so many ranks.
  Work all_reduce(Elements, Reduction = Reduction::sum);
  Work reduce(Elements, int root, Reduction = Reduction::sum);  // it changes only the root's
  // Inputs may overlap outputs. Each list has one entry for each rank. Those of gather and scatter count only
  // at the root.
  Work all_gather(ConstElements ours, std::span<const Elements> all);
  Work gather(ConstElements ours, std::span<const Elements> all, int root);
  Work scatter(std::span<const ConstElements> all, Elements ours, int root);
  Work reduce_scatter(std::span<const ConstElements> all, Elements ours, Reduction = Reduction::sum);
  Work all_to_all(std::span<const ConstElements> to_each, std::span<const Elements> from_each);

  // Messages with one tag arrive in order, whatever collectives run meanwhile. Both give the same size and
  // type.
  Work send(ConstElements, int to, int tag = 0);
  Work receive(Elements, int from, int tag = 0);

  void abort(std::string_view reason);  // fails all work, here and at every other rank

 private:
  detail::collectives::CommunicatorState& state() const;

  std::shared_ptr<detail::collectives::CommunicatorState> state_;
};

}  // namespace VERBLINE_ABI
}  // namespace verbline
