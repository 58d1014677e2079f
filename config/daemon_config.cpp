#include "config/daemon_config.hpp"

#include <algorithm>

#include "config/yaml_file.hpp"
#include "core/text.hpp"

namespace berth::config {
namespace {

using core::Result;

constexpr std::uint64_t kMaxCount = 1'000'000'000;
constexpr std::uint64_t kMaxProcesses = 4'194'304;
constexpr std::uint64_t kMaxMajor = 4095;
constexpr std::uint64_t kMaxPort = 65535;

auto count_up_to(std::uint64_t max) {
  return [max](std::string_view text) -> Result<std::uint64_t> {
    auto count = core::parse_count(text, max);
    if (count == 0U) return core::fail("it must be at least 1");
    return count;
  };
}

Result<core::Duration> parse_interval(std::string_view text) {
  auto interval = core::parse_duration(text);
  if (interval == core::Duration(0)) return core::fail("it must be longer than 0");
  return interval;
}

Result<std::size_t> parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  const auto chosen = std::ranges::find(choices, core::to_lower(core::trim(text)));
  if (chosen == choices.end()) {
    return core::fail("'{}' is not one of {}", core::printable(text), fmt::join(choices, ", "));
  }
  return static_cast<std::size_t>(chosen - choices.begin());
}

Result<std::string> parse_log_level(std::string_view text) {
  const std::vector<std::string> levels{"info", "warning", "error"};
  return parse_choice(text, levels).map([&](std::size_t i) { return levels[i]; });
}

Result<std::size_t> parse_isolation(std::string_view text) {
  return parse_choice(text, {"auto", "required", "cgroup-v2", "cgroup-v1", "off"});
}

Result<std::string> parse_cgroup(std::string_view text) {
  if (!text.starts_with('/') || text.starts_with("/sys/fs/cgroup") ||
      text.find("..") != text.npos) {
    return core::fail(
        "write the cgroup as /proc/PID/cgroup does, such as /system.slice/jobs.service");
  }
  return std::string(text);
}

Result<std::string> parse_address(std::string_view text) {
  const auto colon = text.rfind(':');
  const auto port = core::parse_count(colon == text.npos ? "" : text.substr(colon + 1), kMaxPort);
  if (port.value_or(0) == 0 || text.find_first_of("/ ") != text.npos) {
    return core::fail("'{}' is not HOST:PORT with a port from 1 to {}", core::printable(text),
                      kMaxPort);
  }
  return fmt::format("{}:{}", text.substr(0, colon), *port);
}

Result<> read_scheduler_address(const Value& value, NodeConfig& config) {
  const std::string text = value.text().value_or("");
  config.remote = text.find("://") != std::string::npos ||
                  (text.find('/') == std::string::npos && text.find(':') != std::string::npos);
  return config.remote ? parsed(config.scheduler, parse_address)(value)
                       : path_into(config.scheduler)(value);
}

Result<std::string> any_text(std::string_view text) {
  return std::string(text);
}

Result<> read_device(const Value& value, pb::Discover& request) {
  pb::Device device;
  device.set_kind("gpu");
  bool stand_in = false;
  std::int64_t memory = 0;
  const auto add_paths = [&](const Value& paths) {
    return paths.each_item(
        [&](const Value& path) { return path_into(*device.add_files()->mutable_path())(path); });
  };
  auto read = value.read_keys({
      {"id", parsed(*device.mutable_id(), parse_name)},
      {"kind", parsed(*device.mutable_kind(), parse_name)},
      {"model", parsed(*device.mutable_model(), any_text)},
      {"paths", add_paths},
      {"memory", parsed(memory, core::parse_size)},
      {"visible_variable", parsed(*device.mutable_visible_variable(), parse_name)},
      {"stand_in", parsed(stand_in, parse_bool)},
  });
  if (!read) return read;
  if (device.id().empty()) return value.error("the device needs an 'id'");
  if (device.files().empty()) return value.error("the device needs 'paths'");
  if (std::ranges::count(request.listed(), device.id(), &pb::Device::id) > 0) {
    return value.error(fmt::format("two devices have the id {}", device.id()));
  }
  device.set_kind(core::to_lower(device.kind()));
  device.set_stand_in(stand_in);
  if (memory > 0) device.set_memory_mib(memory / core::kMiB);
  *request.add_listed() = std::move(device);
  return {};
}

/// `readers` are the keys that only this plugin has.
Result<> read_plugin(const Value& value, PluginConfig& plugin,
                     std::map<std::string, Value::Reader> readers) {
  readers["interval"] = parsed(plugin.interval, parse_interval);
  readers["only"] = [&](const Value& ids) -> Result<> {
    auto read = ids.each_item(
        [&](const Value& id) { return parsed(*plugin.request.add_only(), parse_name)(id); });
    if (!read || !plugin.request.only().empty()) return read;
    return ids.error(
        "the list is empty; name the devices to offer, or remove the key to offer all");
  };
  return value.read_keys(readers);
}

Result<> read_static(const Value& value, PluginConfig& plugin) {
  const auto devices = [&](const Value& list) {
    return list.each_item([&](const Value& item) { return read_device(item, plugin.request); });
  };
  const auto majors = [&](const Value& list) {
    return list.each_item([&](const Value& item) {
      return parsed(*plugin.request.mutable_exclusive_majors()->Add(),
                    count_up_to(kMaxMajor))(item);
    });
  };
  return read_plugin(value, plugin, {{"devices", devices}, {"exclusive_majors", majors}});
}

Result<> read_nvidia(const Value& value, PluginConfig& plugin) {
  return read_plugin(value, plugin,
                     {{"tool", path_into(*plugin.request.mutable_tool())},
                      {"device_dir", path_into(*plugin.request.mutable_device_dir())}});
}

Result<> read_plugins(const Value& value, std::vector<PluginConfig>& plugins) {
  const auto reader = [&](const char* name, auto read) {
    return std::pair<const std::string, Value::Reader>(
        name, [&plugins, name, read](const Value& settings) {
          return read(settings, plugins.emplace_back(default_plugin(name)));
        });
  };
  return value.read_keys({reader("static", read_static), reader("nvidia", read_nvidia)});
}

}  // namespace

PluginConfig default_plugin(const std::string& name) {
  // Looking at files is cheap; running a vendor's tool is not.
  PluginConfig plugin{.interval = std::chrono::seconds(name == "static" ? 5 : 30)};
  plugin.request.set_plugin(name);
  return plugin;
}

Result<SchedulerConfig> load_scheduler_config(const std::string& file) {
  SchedulerConfig config;
  const auto read = [&](const Value& root) {
    return root.read_keys({
        {"state_dir", path_into(config.state_dir)},
        {"socket", path_into(config.socket)},
        {"listen", parsed(config.listen, parse_address)},
        {"certificate", path_into(config.certificate)},
        {"revoked", path_into(config.revoked)},
        {"max_pending_jobs", parsed(config.max_pending_jobs, count_up_to(kMaxCount))},
        {"history_jobs", parsed(config.history_jobs, count_up_to(kMaxCount))},
        {"lost_after", parsed(config.lost_after, parse_interval)},
        {"log_level", parsed(config.log_level, parse_log_level)},
    });
  };
  return Value::load(file).and_then(read).and_then([&]() -> Result<SchedulerConfig> {
    if (!config.listen.empty() && config.certificate.empty()) {
      return core::fail("{}: 'listen' needs a 'certificate'; 'berth cert init' makes one", file);
    }
    if (config.revoked.empty() && !config.certificate.empty()) {
      config.revoked = std::filesystem::path(config.certificate).replace_filename("revoked");
    }
    return config;
  });
}

Result<NodeConfig> load_node_config(const std::string& file) {
  NodeConfig config;
  const auto parse_cpus = [](std::string_view text) {
    return core::parse_cpu(text).map([](core::Amount amount) { return amount.value; });
  };
  const auto read = [&](const Value& root) {
    return root.read_keys({
        {"name", parsed(config.name, parse_name)},
        {"state_dir", path_into(config.state_dir)},
        {"scheduler", [&](const Value& value) { return read_scheduler_address(value, config); }},
        {"certificate", path_into(config.certificate)},
        {"cpus", parsed(config.cpu, parse_cpus)},
        {"memory", parsed(config.memory_bytes, core::parse_size)},
        {"allow_root_jobs", parsed(config.allow_root_jobs, parse_bool)},
        {"isolation", parsed(config.isolation, parse_isolation)},
        {"cgroup_parent", parsed(config.cgroup_parent, parse_cgroup)},
        {"max_processes", parsed(config.max_processes, count_up_to(kMaxProcesses))},
        {"rule_check_interval", parsed(config.rule_check_interval, parse_interval)},
        {"max_output", parsed(config.max_output_bytes, core::parse_size)},
        {"keep_outputs", parsed(config.keep_outputs, count_up_to(kMaxCount))},
        {"lock_dir", path_into(config.lock_dir)},
        {"log_level", parsed(config.log_level, parse_log_level)},
        {"plugins",
         [&](const Value& value) { return read_plugins(value, config.plugins.emplace()); }},
    });
  };
  return Value::load(file).and_then(read).and_then([&]() -> Result<NodeConfig> {
    if (config.remote && config.certificate.empty()) {
      return core::fail(
          "{}: a scheduler at HOST:PORT needs a 'certificate'; 'berth cert node' issues one", file);
    }
    return config;
  });
}

}  // namespace berth::config
