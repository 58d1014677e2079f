#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "base/amounts.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {

/// Reads a number in decimal, where CLI11 would take 010 for 8 and -1 for a huge one.
inline CLI::Validator count(std::uint64_t least, std::uint64_t most) {
  const auto convert = [=](std::string& text) -> std::string {
    const auto number = parse_count(text, most);
    if (!number) return number.error().message;
    if (*number < least) return fmt::format("it must be at least {}", least);
    text = std::to_string(*number);
    return {};
  };
  return {convert, ""};
}

/// Refuses an empty value, so that an unset shell variable is not taken for a flag that was left
/// out.
inline CLI::Validator not_empty() {
  return {[](const std::string& text) { return text.empty() ? "it is empty" : ""; }, ""};
}

/// Parses the command line. Returns an exit code if that was all there is to do: help, the version
/// or a mistake.
inline std::optional<int> parse(CLI::App& app, int argc, const char* const* argv) {
  app.set_version_flag("--version", app.get_name() + " " BERTH_VERSION);
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::string command = app.get_name();
    for (const auto* subcommand : app.get_subcommands()) command += " " + subcommand->get_name();
    return complain(fmt::format("{}; see '{} --help'", error.what(), command), kExitUsage);
  }
}

}  // namespace berth::tools
