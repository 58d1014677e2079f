#pragma once

#include <CLI/CLI.hpp>
#include <optional>

#include "tools/common/terminal.hpp"

namespace berth::tools {

/// Parses the command line. Returns an exit code if that was all there is to do: help, the version
/// or a mistake.
inline std::optional<int> parse(CLI::App& app, int argc, char** argv) {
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
