#include "net/digest.hpp"

#include <fmt/format.h>

#include <array>
#include <fstream>

#include "net/openssl.hpp"

namespace berth::net {

std::optional<std::string> sha256_of_file(const std::string& path) {
  const std::unique_ptr<EVP_MD_CTX, Freeing<EVP_MD_CTX_free>> context(EVP_MD_CTX_new());
  std::ifstream file(path, std::ios::binary);
  bool fine =
      file.is_open() && context && EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr) == 1;
  std::array<char, 65536> buffer;
  while (fine && !file.eof()) {
    file.read(buffer.data(), buffer.size());
    fine = !file.bad() && EVP_DigestUpdate(context.get(), buffer.data(),
                                           static_cast<std::size_t>(file.gcount())) == 1;
  }
  std::array<unsigned char, 32> digest{};
  if (!fine || EVP_DigestFinal_ex(context.get(), digest.data(), nullptr) != 1) return std::nullopt;
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string sha256_of(std::string_view bytes) {
  std::array<unsigned char, 32> digest{};
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1)
    return {};
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace berth::net
