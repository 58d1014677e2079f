#pragma once

// The flags that both daemons have.

#include <utility>
#include <vector>

#include "tools/common/command_line.hpp"

namespace berth::tools {

struct DaemonFlags {
  std::string config;
  std::string log_file;
  bool check_config = false;

  void add_to(CLI::App& app) {
    app.add_option("-c,--config", config, "The YAML configuration (default: all defaults)")
        ->type_name("FILE");
    app.add_flag("--check-config", check_config,
                 "Check the configuration and its certificates, and exit with 0 or 2");
    app.add_option("--log-file", log_file, "Log there; at 4 MiB its content moves to FILE.1")
        ->check(not_empty())
        ->type_name("FILE");
  }

  /// The answer to `--check-config`, with the main settings as they were understood.
  [[nodiscard]] int report_valid(
      const std::vector<std::pair<std::string_view, std::string>>& settings) const {
    print(fmt::format("{} is valid.\n",
                      config.empty() ? "The default configuration" : printable(config)));
    for (const auto& [key, value] : settings) {
      if (!value.empty()) print(fmt::format("  {}: {}\n", key, printable(value)));
    }
    return flush_output(0);
  }
};

}  // namespace berth::tools
