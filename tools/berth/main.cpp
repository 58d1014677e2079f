// The table of commands. To add one, define a `Command` in the file that has its flags and its
// body, declare it below and put it into the table.

#include "tools/berth/command_line/flags.hpp"
#include "tools/berth/command_line/self_description.hpp"

namespace berth::tools {

// local/ defines these.
extern const Command kUpCommand, kDownCommand;

// doctor/ defines this.
extern const Command kDoctorCommand;

// jobs/ defines these.
extern const Command kRunCommand, kSubmitCommand, kTrainCommand, kRerunCommand, kExecCommand,
    kWaitCommand, kCancelCommand, kHoldCommand, kReleaseCommand, kLogsCommand, kFetchCommand,
    kEventsCommand, kShowCommand, kWhyCommand, kJobsCommand, kEndpointsCommand, kResourcesCommand;

// cluster/ defines these.
extern const Command kNodesCommand, kDevicesCommand, kQueuesCommand, kUsageCommand,
    kTopologyCommand, kTopCommand;

// admin/ defines these.
extern const Command kDrainCommand, kResumeCommand, kRemoveNodeCommand, kLabelCommand,
    kReloadCommand, kBackupCommand, kCertCommand, kTokenCommand;

const std::vector<Command>& all_commands() {
  static const std::vector<Command> commands{
      kUpCommand,     kDownCommand,      kDoctorCommand,     kRunCommand,     kSubmitCommand,
      kTrainCommand,  kRerunCommand,     kExecCommand,       kWaitCommand,    kCancelCommand,
      kHoldCommand,   kLogsCommand,      kFetchCommand,      kShowCommand,    kWhyCommand,
      kJobsCommand,   kEndpointsCommand, kNodesCommand,      kDevicesCommand, kQueuesCommand,
      kUsageCommand,  kResourcesCommand, kTopologyCommand,   kEventsCommand,  kTopCommand,
      kDrainCommand,  kResumeCommand,    kRemoveNodeCommand, kLabelCommand,   kReloadCommand,
      kBackupCommand, kReleaseCommand,   kCertCommand,       kTokenCommand};
  return commands;
}

}  // namespace berth::tools

int main(int argc, char** argv) {
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (first == "--manual") return berth::tools::print_manual();
  if (first == "--complete") return berth::tools::print_completions({argv + 2, argv + argc});
  return berth::tools::run_command_line({argv + 1, argv + argc});
}
