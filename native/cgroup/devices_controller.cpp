// The cgroup v1 `devices` controller, used as an allow-list: a deny-list cannot be read back, and
// has no exceptions to a denied major. So "everything else" has to be spelt out, as the majors that
// have a driver.

#include <fmt/format.h>
#include <linux/membarrier.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <vector>

#include "native/cgroup/device_filter.hpp"
#include "native/sys/fields.hpp"
#include "native/sys/files.hpp"
#include "native/sys/process.hpp"

namespace berth::native {
namespace {

/// Lines as devices.list prints them.
using Entries = std::set<std::string, std::less<>>;

constexpr std::string_view kAllowAll = "a *:* rwm";
/// In a major that is denied only in part, these minors and those in sysfs are listed one by one.
constexpr std::uint32_t kListedMinors = 256;
constexpr int kMaxMoveRounds = 100;

std::string entry_for(const DeviceNumber& number) {
  return fmt::format("{} {}:{} rw", number.block ? 'b' : 'c', number.major_number,
                     number.minor_number);
}

void add_major(const DeviceRules& rules, bool block, std::uint32_t major_number, Entries& entries) {
  if (!block && rules.denied_majors.contains(major_number)) return;
  const auto next_denied = rules.denied.lower_bound({block, major_number, 0});
  if (next_denied == rules.denied.end() || next_denied->block != block ||
      next_denied->major_number != major_number) {
    entries.insert(fmt::format("{} {}:* rw", block ? 'b' : 'c', major_number));
    return;
  }
  const auto add = [&](std::uint32_t minor_number) {
    const DeviceNumber number{block, major_number, minor_number};
    if (!rules.denied.contains(number)) entries.insert(entry_for(number));
  };
  for (std::uint32_t minor_number = 0; minor_number < kListedMinors; ++minor_number)
    add(minor_number);
  const std::string prefix = fmt::format("{}:", major_number);
  for (const auto& name : list_folder(block ? "/sys/dev/block" : "/sys/dev/char")) {
    if (!name.starts_with(prefix)) continue;
    add(static_cast<std::uint32_t>(to_number(name.substr(prefix.size())).value_or(0)));
  }
}

Expected<Entries> wanted_entries(const DeviceRules& rules) {
  return read_file("/proc/devices").map([&](const std::string& drivers) {
    Entries entries{"c *:* m", "b *:* m"};
    bool block = false;
    for (const auto line : split(drivers, '\n')) {
      block = block || line.starts_with("Block");
      if (const auto major_number = to_number(split(line, ' ').at(0))) {
        add_major(rules, block, static_cast<std::uint32_t>(*major_number), entries);
      }
    }
    for (const auto& number : rules.allowed) entries.insert(entry_for(number));
    return entries;
  });
}

Expected<Entries> current_entries(const std::string& cgroup) {
  return read_file(cgroup + "/devices.list").map([](const std::string& text) {
    const auto lines = split(text, '\n');
    return Entries(lines.begin(), lines.end());
  });
}

/// What to deny so that only the wanted part of `entry` is left: all of it, or some access.
std::string surplus_of(const std::string& entry, const Entries& wanted) {
  const auto space = entry.rfind(' ') + 1;
  const std::string device = entry.substr(0, space);
  std::string access = entry.substr(space);
  const auto kept = wanted.lower_bound(device);
  if (kept != wanted.end() && kept->starts_with(device)) {
    std::erase_if(access, [&](char letter) { return kept->find(letter, space) != kept->npos; });
  }
  return access.empty() ? "" : device + access;
}

/// Adds before it removes, so that what stays allowed is allowed throughout.
Expected<> edit(const std::string& cgroup, const Entries& current, const Entries& wanted) {
  const auto allow = open_file(cgroup + "/devices.allow", O_WRONLY);
  if (!allow) return tl::unexpected(allow.error());
  for (const auto& entry : wanted) {
    // EPERM: the parent cgroup does not have the device either.
    if (!current.contains(entry) && !write_all(allow->get(), entry) && errno != EPERM) {
      return cannot("allow", entry);
    }
  }
  for (const auto& entry : current) {
    const std::string surplus = surplus_of(entry, wanted);
    if (surplus.empty()) continue;
    if (auto denied = write_setting(cgroup + "/devices.deny", surplus); !denied) return denied;
  }
  return {};
}

Expected<> reset(const std::string& cgroup, const Entries& wanted) {
  return write_setting(cgroup + "/devices.deny", "a").and_then([&] {
    return edit(cgroup, {}, wanted);
  });
}

Expected<> move_processes(const std::string& from, const std::string& to) {
  for (int round = 0; round < kMaxMoveRounds; ++round) {
    const auto pids = cgroup_processes(from);
    if (pids.empty()) return {};
    for (const pid_t pid : pids) write_setting(to + "/cgroup.procs", std::to_string(pid));
  }
  return cannot("empty", from, EBUSY);
}

class DevicesController final : public DeviceFilter {
 public:
  Expected<std::string> enforce(const std::string& cgroup, const DeviceRules& rules) override {
    const auto wanted = wanted_entries(rules);
    if (!wanted) return tl::unexpected(wanted.error());
    const auto current = current_entries(cgroup);
    if (!current) return tl::unexpected(current.error());

    Expected<> done;
    if (current->contains(kAllowAll)) {
      done = rebuild(cgroup, *wanted);
    } else if (*current != *wanted) {
      done = edit(cgroup, *current, *wanted);
    }
    // Also finishes a rebuild that a crash interrupted.
    if (const auto temporary = temporary_cgroup_of(cgroup);
        done && ::access(temporary.c_str(), F_OK) == 0) {
      done = move_processes(temporary, cgroup);
      ::rmdir(temporary.c_str());
    }
    return done.map([&] { return describe_fault(*current, *wanted, rules); });
  }

  Expected<std::string> compare(const std::string& cgroup, const DeviceRules& rules) override {
    return wanted_entries(rules).and_then([&](const Entries& wanted) {
      return current_entries(cgroup).map(
          [&](const Entries& current) { return describe_fault(current, wanted, rules); });
    });
  }

 private:
  /// Leaving "allow all" shuts every device for a moment, so the processes are moved meanwhile to a
  /// cgroup that has the right rules already.
  static Expected<> rebuild(const std::string& cgroup, const Entries& wanted) {
    if (!is_populated(cgroup)) return reset(cgroup, wanted);
    const auto temporary = temporary_cgroup_of(cgroup);
    if (::mkdir(temporary.c_str(), 0755) != 0 && errno != EEXIST)
      return cannot("create", temporary);
    return (is_populated(temporary) ? Expected<>() : reset(temporary, wanted))
        .and_then([&] { return move_processes(cgroup, temporary); })
        .and_then([&] {
          // Waits out any check of an open that began in the old cgroup.
          ::syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0);
          return reset(cgroup, wanted);
        });
  }

  /// A driver that was loaded or unloaded changes the list too, but that is nobody's fault.
  static std::string describe_fault(const Entries& current, const Entries& wanted,
                                    const DeviceRules& rules) {
    if (current.contains(kAllowAll)) return "it was allowed every device";
    for (const auto& number : rules.allowed) {
      if (!current.contains(entry_for(number))) return "it was denied " + entry_for(number);
    }
    for (const auto& entry : current) {
      if (!wanted.contains(entry) && touches(entry, rules)) return "it was allowed " + entry;
    }
    return current.contains("c *:* m") ? "" : "its list was emptied";
  }

  static bool touches(const std::string& entry, const DeviceRules& rules) {
    const auto number = to_number(entry.substr(2, entry.find(':') - 2));
    if (!number) return true;
    return rules.denied_majors.contains(static_cast<std::uint32_t>(*number)) ||
           std::ranges::any_of(rules.denied, [&](const DeviceNumber& denied) {
             return std::cmp_equal(denied.major_number, *number);
           });
  }
};

}  // namespace

std::unique_ptr<DeviceFilter> make_devices_controller() {
  return std::make_unique<DevicesController>();
}

}  // namespace berth::native
