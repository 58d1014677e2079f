#include "devices/script/script_plugin.hpp"

#include <algorithm>
#include <span>

#include "devices/device_file.hpp"
#include "devices/known_cards.hpp"
#include "devices/script/device_list.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

Expected<std::string> read_start(const std::string& path, std::size_t bytes) {
  const auto file = native::open_file(path, O_RDONLY);
  if (!file) return tl::unexpected(file.error());
  auto text = native::read_all(file->get(), bytes);
  if (!text) return native::cannot("read", path);
  return text;
}

/// Spark, like a shell, takes an executable text with no "#!" line for a shell script.
Command command_for(const std::string& script) {
  const std::string start = is_executable(script) ? read_start(script, 4).value_or("") : "";
  if (start.empty() || start.starts_with("#!") || start == "\177ELF") return {script};
  return {"/bin/sh", script};
}

Expected<std::string> output_of(const std::string& script, const pb::Discover& request) {
  auto ran = run_tool(command_for(script), request);
  if (!ran) return tl::unexpected(ran.error());
  if (ran->exit_code != 0) return tl::unexpected(describe_exit(script, *ran));
  return std::move(ran->out);
}

Expected<std::vector<pb::FoundDevice>> list_devices(const pb::Discover& request) {
  const std::string file =
      or_default(request.captured_report(), request.script().resources_file().c_str());
  if (file.empty() && request.script().program().empty())
    return fail("it needs plugins.script.discover or resources_file, or a saved output");
  const auto text = file.empty() ? output_of(request.script().program(), request)
                                 : read_start(file, kMaxListBytes + 1);
  if (!text) return tl::unexpected(text.error());
  return parse_device_list(*text, request.script().kind()).map_error([&](const Failure& error) {
    return fmt::format("{}: {}",
                       file.empty() ? "the output of " + request.script().program() : file,
                       error.message);
  });
}

std::string warning_for(const std::vector<std::string>& ids) {
  constexpr std::size_t kMaxNamed = 4;
  const auto named = std::span(ids).first(std::min(ids.size(), kMaxNamed));
  return fmt::format(
      "scheduled but not isolated, for want of device files: {}{}", fmt::join(named, ", "),
      ids.size() > kMaxNamed ? fmt::format(" and {} more", ids.size() - kMaxNamed) : "");
}

}  // namespace

pb::Discovery ScriptPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  auto devices = list_devices(request);
  if (!devices) {
    found.set_error(devices.error().message);
    return found;
  }
  // Only a node that isolates its jobs has a cgroup for them.
  const pb::Discovery known =
      request.job_cgroup().empty() ? pb::Discovery() : find_known_cards(request);
  std::vector<std::string> not_isolated;
  for (auto& device : *devices) {
    if (device.visible_variable().empty())
      device.set_visible_variable(request.script().visible_variable());
    match_known_card(known, device);
    if (std::ranges::all_of(device.files(), &pb::DeviceFile::shared))
      not_isolated.push_back(device.id());
    if (request.captured_report().empty()) {
      const std::string scripts_reason = device.reason();
      check_files(device);
      if (!scripts_reason.empty()) device.set_reason(scripts_reason);
    }
    if (!device.files().empty() && !device.files(0).shared() && device.files(0).has_number())
      device.set_minor_number(device.files(0).number().minor_number());
    *found.add_devices() = std::move(device);
  }
  if (!not_isolated.empty()) found.add_warnings(warning_for(not_isolated));
  return found;
}

}  // namespace berth::devices
