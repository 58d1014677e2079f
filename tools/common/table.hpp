#pragma once

#include <string>
#include <vector>

namespace berth::tools {

/// Aligned columns. Cells are shown as text whatever they hold, and an empty one as "-".
class Table {
 public:
  explicit Table(std::vector<std::string> headings);

  void add(std::vector<std::string> row);

  /// Leaves out the columns that are empty in every row.
  [[nodiscard]] std::string render() const;

 private:
  std::vector<std::vector<std::string>> rows_;
};

/// The text as `printable` shows it, in at most `max` columns, ending in "..." if cut.
std::string shorten(const std::string& text, std::size_t max);

}  // namespace berth::tools
