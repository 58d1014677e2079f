#include "tools/common/table.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace berth::tools {

Table::Table(std::vector<std::string> headings) : rows_{std::move(headings)} {}

void Table::add(std::vector<std::string> row) {
  row.resize(rows_.front().size());
  for (auto& cell : row) cell = printable(cell);
  rows_.push_back(std::move(row));
}

std::string Table::render() const {
  const auto& headings = rows_.front();
  std::vector<std::size_t> widths(headings.size());
  for (auto row = rows_.begin() + 1; row != rows_.end(); ++row) {
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if ((*row)[i].empty()) continue;
      widths[i] = std::max({widths[i], width_of((*row)[i]), width_of(headings[i])});
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    std::string line;
    for (std::size_t i = 0; i < widths.size(); ++i) {
      if (widths[i] == 0) continue;
      const std::string cell = row[i].empty() && i + 1 < widths.size() ? "-" : row[i];
      line += cell + std::string(widths[i] - width_of(cell) + 2, ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string shorten(const std::string& text, std::size_t max) {
  constexpr std::string_view kCut = "...";
  std::string shown = printable(text);
  if (width_of(shown) <= max) return shown;
  const std::string_view cut = kCut.substr(0, max);
  return std::string(first_columns(shown, max - cut.size())).append(cut);
}

}  // namespace berth::tools
