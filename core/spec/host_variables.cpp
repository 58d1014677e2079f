#include "core/spec/host_variables.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

namespace berth::core {
namespace {

constexpr std::string_view kLoginPath = "/usr/local/bin:/usr/bin:/bin";

enum class Meaning : std::uint8_t {
  host_name,
  user_name,
  home,
  shell,
  path,     // Of a folder or a socket.
  session,  // A display, a terminal or a connection, which exists only where it was opened.
};

struct Known {
  std::string_view name;
  Meaning meaning;
};

constexpr auto kKnown = std::to_array<Known>({{"HOSTNAME", Meaning::host_name},
                                              {"USER", Meaning::user_name},
                                              {"LOGNAME", Meaning::user_name},
                                              {"HOME", Meaning::home},
                                              {"SHELL", Meaning::shell},
                                              {"TMPDIR", Meaning::path},
                                              {"TMP", Meaning::path},
                                              {"TEMP", Meaning::path},
                                              {"XDG_RUNTIME_DIR", Meaning::path},
                                              {"XAUTHORITY", Meaning::path},
                                              {"SSH_AUTH_SOCK", Meaning::path},
                                              {"SSH_AGENT_PID", Meaning::session},
                                              {"SSH_CLIENT", Meaning::session},
                                              {"SSH_CONNECTION", Meaning::session},
                                              {"SSH_TTY", Meaning::session},
                                              {"DISPLAY", Meaning::session},
                                              {"WAYLAND_DISPLAY", Meaning::session},
                                              {"DBUS_SESSION_BUS_ADDRESS", Meaning::session},
                                              {"XDG_SESSION_ID", Meaning::session},
                                              {"GPG_TTY", Meaning::session},
                                              {"TMUX", Meaning::session},
                                              {"TMUX_PANE", Meaning::session},
                                              {"STY", Meaning::session}});

auto is_named(std::string_view name) {
  return [name](const std::string& entry) {
    return entry.starts_with(name) && entry[name.size()] == '=';
  };
}

void add_if_missing(std::vector<std::string>& environment, std::string_view name,
                    std::string_view value) {
  if (!value.empty() && std::ranges::none_of(environment, is_named(name)))
    environment.emplace_back(name).append("=").append(value);
}

}  // namespace

bool describes_host(std::string_view name) {
  return std::ranges::count(kKnown, name, &Known::name) > 0;
}

std::vector<PathVariable> settle_on(const Host& host, std::span<const std::string> inherited,
                                    std::vector<std::string>& environment) {
  std::vector<PathVariable> unchecked;
  for (const auto& [name, meaning] : kKnown) {
    if (std::ranges::count(inherited, name) == 0) continue;
    if (meaning == Meaning::home || meaning == Meaning::shell) {
      unchecked.push_back({std::string(name), meaning == Meaning::home ? host.home : host.shell});
    } else if (meaning == Meaning::path) {
      unchecked.push_back({std::string(name)});
    } else if (meaning == Meaning::host_name) {
      std::erase_if(environment, is_named(name));
      add_if_missing(environment, name, host.name);
    } else if (meaning == Meaning::user_name ? !host.user.empty() : !host.is_submitters) {
      std::erase_if(environment, is_named(name));
    }
  }
  add_if_missing(environment, "USER", host.user);
  add_if_missing(environment, "LOGNAME", host.user);
  add_if_missing(environment, "HOME", host.home);
  add_if_missing(environment, "SHELL", host.shell);
  add_if_missing(environment, "PATH", kLoginPath);
  return unchecked;
}

}  // namespace berth::core
