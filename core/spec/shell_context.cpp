#include "core/spec/shell_context.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace berth::core {

void ShellContext::read(std::string_view rest) {
  const char c = rest.front();
  const char before = std::exchange(previous_, c);
  char& open = open_.back();
  if (in_document_) {
    line_ += c;
    if (c == '\n' && trim(std::exchange(line_, {})) == documents_.front().end)
      documents_.pop_front();
    in_document_ = !documents_.empty();
  } else if (open == '#' || open == '\'') {
    if (c == (open == '#' ? '\n' : '\'')) open = ' ';
    in_document_ = open == ' ' && c == '\n' && !documents_.empty();
    if (c != '\n') previous_ = 'x';
  } else if (before == '\\') {
    previous_ = 'x';
  } else if (before == '$' && c == '(') {
    open_ += ' ';
  } else if (open == ' ') {
    read_code(rest, before);
  } else if (c == '"') {
    open = ' ';
  }
}

void ShellContext::read_code(std::string_view rest, char before) {
  constexpr std::string_view kBreaks = " \t\n;&|()<>";
  const char c = rest.front();
  if (c == '\'' || c == '"' || (c == '#' && kBreaks.find(before) != kBreaks.npos)) open_.back() = c;
  if (c == ')' && open_.size() > 1) open_.pop_back();
  in_document_ = c == '\n' && !documents_.empty();
  // Within $( ) it may as well be a shift.
  if (!rest.starts_with("<<") || rest.starts_with("<<<") || before == '<' || open_.size() > 1)
    return;
  rest.remove_prefix(std::min(rest.size(), rest.find_first_not_of("<- \t")));
  Document document{std::string(rest.substr(0, rest.find_first_of(kBreaks)))};
  document.literal = std::erase_if(document.end, [](char sign) {
                       return sign == '\'' || sign == '"' || sign == '\\';
                     }) > 0;
  documents_.push_back(std::move(document));
}

std::string ShellContext::as_text(std::string_view variable, const std::string& value) const {
  // Nothing is expanded in such a document, and only a line of its own could end it.
  if (in_document_ && documents_.front().literal && value.find('\n') == value.npos &&
      value.find(documents_.front().end) == value.npos)
    return value;
  if (in_document_ || open_.back() == '"') return fmt::format("${{{}}}", variable);
  return fmt::format("{0}\"${1}\"{0}", open_.back() == '\'' ? "'" : "", variable);
}

}  // namespace berth::core
