// `berth reload` and `berth backup`.

#include <filesystem>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/names.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

int reload_configuration() {
  const auto done = Client().protocol().reload();
  if (!done) return complain(done.error().message);
  for (const auto& notice : done->notices()) tell(notice);
  say("The configuration is reloaded.");
  return 0;
}

int reload(Flags& flags) {
  return flags.then(reload_configuration);
}

int back_up(const std::string& folder) {
  std::error_code error;
  const std::string path = std::filesystem::absolute(folder, error).lexically_normal();
  if (error) return complain(fmt::format("'{}' is not a usable path", folder), kExitUsage);
  const auto done = Client().protocol().back_up(path);
  if (!done) return complain(done.error().message);
  say(fmt::format(
      "The backup is in {}. To restore it: recover-inspect repair STATE_DIR --restore {}", path,
      shell_word(path)));
  return 0;
}

int backup(Flags& flags) {
  std::string folder;
  flags.option("DIR", folder, "", "The folder to create").required();
  return flags.then([&] { return back_up(folder); });
}

}  // namespace

extern const Command kReloadCommand{
    "reload", "Make the scheduler read its configuration again; a bad one changes nothing",
    "  berth reload", reload};

extern const Command kBackupCommand{
    "backup", "Copy the running scheduler's store to a new folder on its host",
    "  berth backup /srv/backups/berth-$(date +%F)", backup};

}  // namespace berth::tools
