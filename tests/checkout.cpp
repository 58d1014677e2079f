#include "tests/checkout.hpp"

namespace berth::test {

std::string in_checkout(const std::string& path) {
  return BERTH_SOURCE_DIR "/" + path;
}

}  // namespace berth::test
