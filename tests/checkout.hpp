#pragma once

#include <string>

namespace berth::test {

/// A path relative to the checkout. Only checkout.cpp is compiled with that, so that clones in
/// different folders share the compiler's cache.
std::string in_checkout(const std::string& path);

inline std::string samples_dir() {
  return in_checkout("../shared/samples");
}

}  // namespace berth::test
