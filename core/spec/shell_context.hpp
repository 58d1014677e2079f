#pragma once

#include <deque>
#include <string>
#include <string_view>

namespace berth::core {

/// Follows a shell script far enough to know whether it is in quotes, a comment or a here-document.
class ShellContext {
 public:
  /// Takes in the first character of what is left of the script.
  void read(std::string_view rest);

  /// What stands here for the value, which the variable holds.
  [[nodiscard]] std::string as_text(std::string_view variable, const std::string& value) const;

 private:
  struct Document {
    std::string end;
    bool literal = false;
  };

  void read_code(std::string_view rest, char before);

  std::string open_ = " ";  // For each level of $( ): a quote, '#' in a comment, or a space.
  char previous_ = '\n';
  std::deque<Document> documents_;  // Announced, and yet to end.
  bool in_document_ = false;
  std::string line_;
};

}  // namespace berth::core
