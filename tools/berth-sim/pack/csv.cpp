#include "tools/berth-sim/pack/csv.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth::sim {
namespace {

class Reader {
 public:
  explicit Reader(std::string_view text) : rest_(text) {
    if (const auto at = text.find_first_of(",;\t"); at != text.npos) ends_[0] = text[at];
  }

  [[nodiscard]] bool done() const { return rest_.empty(); }

  Expected<CsvRow> row() {
    CsvRow row{line_, {}};
    do {
      auto text = field();
      if (!text) return fail("line {}: {}", row.line, text.error().message);
      row.fields.emplace_back(trim(*text));
    } while (skip(ends_[0]));
    skip('\r');
    skip('\n');
    ++line_;
    return row;
  }

 private:
  bool skip(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take_until(std::string_view ends) {
    const auto taken = rest_.substr(0, rest_.find_first_of(ends));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  Expected<std::string> field() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(' ')));
    if (!skip('"')) return std::string(take_until(ends_));
    std::string text;
    while (true) {
      text += take_until("\"");
      if (!skip('"')) return fail("a quote is never closed");
      if (!skip('"')) break;
      text += '"';
    }
    line_ += static_cast<std::size_t>(std::ranges::count(text, '\n'));
    if (!trim(take_until(ends_)).empty())
      return fail("text follows a closing quote; write a quote inside a field as \"\"");
    return text;
  }

  std::string_view rest_;
  std::string ends_ = ",\r\n";
  std::size_t line_ = 1;
};

}  // namespace

Expected<std::vector<CsvRow>> parse_csv(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (const auto at = text.find('\0'); at != text.npos) {
    return fail("line {}: there is a NUL byte; save the file as CSV in UTF-8",
                1 + std::ranges::count(text.substr(0, at), '\n'));
  }
  std::vector<CsvRow> rows;
  for (Reader reader(text); !reader.done();) {
    auto row = reader.row();
    if (!row) return tl::unexpected(row.error());
    if (!std::ranges::all_of(row->fields, &std::string::empty)) rows.push_back(std::move(*row));
  }
  return rows;
}

}  // namespace berth::sim
