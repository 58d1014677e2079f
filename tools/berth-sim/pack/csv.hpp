#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"

namespace berth::sim {

struct CsvRow {
  std::size_t line = 0;  ///< Where the row begins, from 1.
  std::vector<std::string> fields;
};

/// The rows that are not blank, with their fields unquoted and trimmed. The separator is the first
/// comma, semicolon or tab. An error begins with its line.
Expected<std::vector<CsvRow>> parse_csv(std::string_view text);

}  // namespace berth::sim
