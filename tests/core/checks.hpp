#pragma once

// Helpers for all the unit tests. They throw where a test cannot go on, which fails it.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tl/expected.hpp>

namespace berth::test {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::StartsWith;

template <class T, class Error>
T must(tl::expected<T, Error> result) {
  if (!result) {
    if constexpr (requires { result.error().message; }) {
      throw std::runtime_error(result.error().message);
    } else {
      throw std::runtime_error(testing::PrintToString(result.error()));
    }
  }
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

template <class T>
T must(std::optional<T> value) {
  if (!value) throw std::runtime_error("expected a value, and there is none");
  return std::move(*value);
}

template <class T, class Error>
Error failure_of(const tl::expected<T, Error>& result) {
  if (result) throw std::runtime_error("expected an error, and there is none");
  return result.error();
}

/// The failure's message.
template <class T, class Error>
std::string error_of(const tl::expected<T, Error>& result) {
  return failure_of(result).message;
}

template <class T>
T only(std::vector<T> items) {
  if (items.size() != 1) {
    throw std::runtime_error("expected one item, and there are " + std::to_string(items.size()));
  }
  return std::move(items.front());
}

/// Gives the same numbers on every run and machine.
inline std::mt19937_64 seeded(std::uint64_t seed) {
  return std::mt19937_64(seed);
}

inline std::string read_bytes(const std::filesystem::path& file) {
  std::ostringstream bytes;
  bytes << std::ifstream(file, std::ios::binary).rdbuf();
  return bytes.str();
}

inline void write_bytes(const std::filesystem::path& file, std::string_view bytes) {
  std::ofstream(file, std::ios::binary) << bytes;
}

/// A new folder, removed with all that it holds.
class TempFolder {
 public:
  TempFolder() : path_(std::filesystem::temp_directory_path() / "berth-unit-XXXXXX") {
    if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path(const std::string& name) const { return path_ + '/' + name; }

  /// Writes a file and returns its path.
  [[nodiscard]] std::string file(const std::string& name, std::string_view bytes) const {
    write_bytes(path(name), bytes);
    return path(name);
  }

 private:
  std::string path_;
};

}  // namespace berth::test
