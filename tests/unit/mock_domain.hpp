#pragma once
#include <atomic>

#include "tests/unit/turnstile.hpp"
#include "transport/transport.hpp"

namespace verbline::test {

// Counts its pins, and can hold whoever unpins.
class MockDomain final : public detail::ProtectionDomain {
 public:
  std::unique_ptr<detail::MemoryRegion> pin(std::span<std::byte> /*memory*/,
                                            detail::Access /*access*/) override {
    return std::make_unique<CountedPin>(*this);
  }
  bool alive() const override { return present; }
  std::size_t pin_limit() const override { return SIZE_MAX; }

  std::atomic<int> pins{0};
  bool present = true;
  Turnstile* unpinning = nullptr;

 private:
  struct CountedPin final : detail::MemoryRegion {
    explicit CountedPin(MockDomain& owner) : domain(owner) { ++domain.pins; }
    ~CountedPin() override {
      if (domain.unpinning != nullptr) domain.unpinning->pass();
      --domain.pins;
    }
    MockDomain& domain;
  };
};

}  // namespace verbline::test
