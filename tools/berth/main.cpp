#include "tools/berth/command_lines.hpp"
#include "tools/berth/self_description.hpp"

namespace berth::tools {

const std::vector<Command>& all_commands() {
  static const std::vector<Command> commands = [] {
    std::vector<Command> all;
    for (const auto& section : {
             cluster_commands(),
             starting_commands(),
             job_commands(),
             listing_commands(),
             live_commands(),
             admin_commands(),
         }) {
      all.insert(all.end(), section.begin(), section.end());
    }
    return all;
  }();
  return commands;
}

}  // namespace berth::tools

int main(int argc, char** argv) {
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (first == "--manual") return berth::tools::print_manual();
  if (first == "--complete") return berth::tools::print_completions({argv + 2, argv + argc});
  return berth::tools::run_command_line({argv + 1, argv + argc});
}
