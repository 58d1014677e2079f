#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/failure.hpp"

namespace berth::tools::doctor {

/// The few calls of CUDA's driver API that the burn-in makes, from libcuda.so.1. What they acquire
/// is held until the process ends.
class Cuda {
 public:
  using Address = std::uint64_t;
  using Handle = std::array<char, 64>;

  /// The code is `not_found` if there is no such library.
  static Expected<Cuda> load();

  /// Those of the visible cards, in CUDA's order, as 32 hexadecimal digits each.
  [[nodiscard]] Expected<std::vector<std::string>> uuids() const;

  /// Makes the first card the one that the calls below work on.
  [[nodiscard]] Expected<> use_first_card() const;

  /// Fills it with `value`. The code is `limit` if the card has too little memory.
  [[nodiscard]] Expected<Address> allocate(std::size_t bytes, unsigned char value) const;
  [[nodiscard]] Expected<unsigned char> first_byte(Address address) const;

  /// With this, another process can `map` the memory.
  [[nodiscard]] Expected<Handle> share(Address address) const;
  /// The code is `unavailable` if the two cards cannot reach each other.
  [[nodiscard]] Expected<Address> map(const Handle& handle) const;

 private:
  explicit Cuda(void* library) : library_(library) {}

  template <class... Arguments>
  Expected<> call(const char* name, Arguments... arguments) const;

  void* library_;
};

}  // namespace berth::tools::doctor
