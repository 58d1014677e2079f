#pragma once

// How a command declares its flags. Only flags.cpp sees the parser, which is slow to compile, and
// only the command that runs declares any, which keeps the start quick.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace berth::tools {

class Flag {
 public:
  explicit Flag(CLI::Option* option) : option_(option) {}

  Flag required();
  Flag not_empty();
  Flag one_of(const std::vector<std::string>& words);
  Flag excludes(Flag other);
  /// Repeats are joined with commas.
  Flag joined();
  /// The value has to be a job's id or name.
  Flag names_job();

 private:
  CLI::Option* option_;
};

/// What the help, the manual page and the completion say of a command.
struct Synopsis {
  struct Entry {
    std::vector<std::string> names;  ///< They have their dashes. A positional argument has none.
    std::string placeholder;         ///< Empty for a flag without a value.
    std::string help;
    bool required = false;
    bool repeats = false;
    std::vector<std::string> choices;  ///< Empty if any value will do.
  };

  std::string name;
  std::string summary;
  std::vector<Entry> entries;
  std::vector<Synopsis> actions;
  bool takes_command = false;
};

/// `names` is "--long", "-s,--long" or, for a positional argument, "NAME". The variables have to
/// last until `then` returns.
class Flags {
 public:
  Flag option(const std::string& names, std::string& into, const std::string& placeholder,
              const std::string& help);
  Flag option(const std::string& names, std::optional<std::string>& into,
              const std::string& placeholder, const std::string& help);
  /// Declares a flag that may be repeated, or any number of positional arguments.
  Flag option(const std::string& names, std::vector<std::string>& into,
              const std::string& placeholder, const std::string& help);
  Flag number(const std::string& names, std::optional<std::uint32_t>& into, std::uint32_t least,
              std::uint32_t most, const std::string& help);
  Flag flag(const std::string& names, bool& into, const std::string& help);
  /// Sets `into` to "true".
  Flag flag(const std::string& names, std::optional<std::string>& into, const std::string& help);
  void json(bool& into) { flag("--json", into, "Print JSON"); }

  /// Takes the words after `--` or, without that, all from the first word that is no flag.
  void command(std::vector<std::string>& into);

  /// Declares a word that follows the command's name and has flags of its own, such as `init` in
  /// `berth cert init`.
  Flags action(const std::string& name, const std::string& summary);
  void require_action();
  /// Returns the action on the command line, or an empty string if there was none.
  [[nodiscard]] std::string chosen_action() const;

  /// Parses the command line and, unless that was all there is to do, returns what `run` does.
  int then(const std::function<int()>& run);

  struct Parser;
  Flags(Parser& parser, CLI::App& app) : parser_(&parser), app_(&app) {}

 private:
  [[nodiscard]] std::optional<int> take_command() const;

  Parser* parser_;
  CLI::App* app_;
};

struct Command {
  const char* name;
  const char* summary;
  const char* examples;
  /// Declares the flags, and ends with `return flags.then(...)`.
  int (*run)(Flags& flags);
};

/// Returns the table in main.cpp, which is in the order of the help.
const std::vector<Command>& all_commands();

int run_command_line(std::vector<std::string> words);

Synopsis synopsis_of(const Command& command);

}  // namespace berth::tools
