#include "config/daemon/daemon_config.hpp"

#include <algorithm>

#include "base/host_port.hpp"
#include "base/text.hpp"
#include "config/daemon/plugin_config.hpp"
#include "config/daemon/sharing_config.hpp"
#include "core/model/constraint.hpp"

namespace berth::config {
namespace {

constexpr std::uint64_t kMaxCount = 1'000'000'000;
constexpr std::uint64_t kMaxProcesses = 4'194'304;
constexpr std::uint64_t kMaxPort = 65535;
constexpr std::size_t kMaxHostName = 253;

Expected<std::size_t> parse_choice(std::string_view text, const std::vector<std::string>& choices) {
  const auto chosen = std::ranges::find(choices, to_lower(trim(text)));
  if (chosen == choices.end()) {
    return fail("'{}' is not one of {}", printable(text), fmt::join(choices, ", "));
  }
  return static_cast<std::size_t>(chosen - choices.begin());
}

Expected<std::string> parse_log_level(std::string_view text) {
  const std::vector<std::string> levels{"info", "warning", "error"};
  return parse_choice(text, levels).map([&](std::size_t i) { return levels[i]; });
}

Expected<std::size_t> parse_log_format(std::string_view text) {
  return parse_choice(text, {"text", "json"});
}

Expected<std::size_t> parse_isolation(std::string_view text) {
  return parse_choice(text, {"auto", "required", "cgroup-v2", "cgroup-v1", "off"});
}

Expected<std::size_t> parse_limit_policy(std::string_view text) {
  return parse_choice(text, {"enforce", "warn", "off"});
}

/// Gives true for the host's.
Expected<bool> parse_shared_memory(std::string_view text) {
  return parse_choice(text, {"job", "host"}).map([](std::size_t i) { return i == 1; });
}

Expected<std::string> parse_cgroup(std::string_view text) {
  if (!text.starts_with('/') || text.starts_with("/sys/fs/cgroup") ||
      text.find("..") != text.npos) {
    return fail("write the cgroup as /proc/PID/cgroup does, such as /system.slice/jobs.service");
  }
  return std::string(text);
}

Expected<std::string> parse_address(std::string_view text) {
  const HostPort parts = split_host_port(text);
  const auto port = parse_count(parts.port, kMaxPort);
  if (port.value_or(0) == 0 || text.find_first_of("/ ") != text.npos) {
    return fail("'{}' is not HOST:PORT with a port from 1 to {}", printable(text), kMaxPort);
  }
  return fmt::format("{}:{}", parts.host, *port);
}

Expected<> read_scheduler_address(const Value& value, NodeConfig& config) {
  const std::string text = value.text().value_or("");
  config.remote = text.find("://") != std::string::npos ||
                  (text.find('/') == std::string::npos && text.find(':') != std::string::npos);
  return config.remote ? parsed(config.scheduler, parse_address)(value)
                       : path_into(config.scheduler)(value);
}

/// A name, or an IPv4 or IPv6 address.
Expected<std::string> parse_host(std::string_view text) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_' || c == ':';
  };
  if (text.empty() || text.size() > kMaxHostName || !std::ranges::all_of(text, fits) ||
      std::ranges::count(text, ':') == 1) {
    return fail("'{}' is not a host name or an IP address without a port", printable(text));
  }
  return std::string(text);
}

Expected<> read_paths(const Value& list, std::vector<std::string>& paths) {
  paths.clear();
  return list.each_item([&](const Value& item) { return path_into(paths.emplace_back())(item); });
}

Expected<> read_container_images(const Value& section, ContainerImagesConfig& config) {
  const auto read_tool_dirs = [&](const Value& list) {
    std::vector<std::string> folders;
    return read_paths(list, folders).map([&] {
      config.tool_path = fmt::to_string(fmt::join(folders, ":"));
    });
  };
  return section.read_keys({
      {"enabled", parsed(config.enabled, parse_bool)},
      {"tool_dirs", read_tool_dirs},
      {"cdi_dirs", [&](const Value& list) { return read_paths(list, config.cdi_dirs); }},
      {"keep_unused", parsed(config.keep_unused, parse_interval)},
  });
}

Expected<> read_http(const Value& section, HttpConfig& config) {
  if (!section.is_map() && !section.is_empty()) return parsed(config.enabled, parse_bool)(section);
  return section.read_keys({
      {"listen", parsed(config.listen, parse_address)},
      {"certificate", path_into(config.certificate)},
      {"key", path_into(config.key)},
  });
}

Expected<> check_counted(std::string_view name, std::string_view quantity) {
  // Only the scheduler knows the unit of a bare number, which may well have decimals.
  return parse_name(name)
      .and_then([&](const std::string&) { return parse_quantity(quantity, "k"); })
      .map([](std::int64_t) {});
}

Value::Reader texts_into(std::map<std::string, std::string>& texts,
                         Expected<> (*check)(std::string_view, std::string_view)) {
  return [&texts, check](const Value& map) {
    return map.each_entry([&](const std::string& key, const Value& value) {
      return value.with_text([&](const std::string& text) {
        return check(key, text).map([&] { texts[key] = text; });
      });
    });
  };
}

/// A file is more often empty by accident than by design, and the defaults have no rules.
Expected<Value> load_filled(const std::string& file) {
  auto root = Value::load(file);
  if (root && root->is_empty())
    return fail("{} has no settings; to ask for all the defaults, write {{}} in it", file);
  return root;
}

}  // namespace

Expected<SchedulerConfig> load_scheduler_config(const std::string& file) {
  SchedulerConfig config;
  std::error_code ignored;
  config.file = std::filesystem::absolute(file, ignored);
  const auto read = [&](const Value& root) {
    return read_sharing(
        root,
        {
            {"state_dir", path_into(config.state_dir)},
            {"socket", path_into(config.socket)},
            {"listen", parsed(config.listen, parse_address)},
            {"certificate", path_into(config.certificate)},
            {"revoked", path_into(config.revoked)},
            {"dns", parsed(config.dns, parse_address)},
            {"http", [&](const Value& value) { return read_http(value, config.http); }},
            {"max_pending_jobs", parsed(config.max_pending_jobs, count_up_to(kMaxCount))},
            {"history_jobs", parsed(config.history_jobs, count_up_to(kMaxCount))},
            {"lost_after", parsed(config.lost_after, parse_interval)},
            {"log_level", parsed(config.log_level, parse_log_level)},
            {"log_format", parsed(config.log_format, parse_log_format)},
        },
        config.sharing);
  };
  return load_filled(file).and_then(read).and_then([&]() -> Expected<SchedulerConfig> {
    if (!config.listen.empty() && config.certificate.empty()) {
      return fail("{}: 'listen' needs a 'certificate'; 'berth cert init' makes one", file);
    }
    if (config.revoked.empty() && !config.certificate.empty()) {
      config.revoked = std::filesystem::path(config.certificate).replace_filename("revoked");
    }
    return config;
  });
}

Expected<NodeConfig> load_node_config(const std::string& file) {
  NodeConfig config;
  ScriptsConfig& scripts = config.scripts;
  const auto parse_cpus = [](std::string_view text) {
    return parse_cpu(text).map([](Amount amount) { return amount.value; });
  };
  const auto read = [&](const Value& root) {
    return root.read_keys({
        {"name", parsed(config.name, parse_name)},
        {"state_dir", path_into(config.state_dir)},
        {"scheduler", [&](const Value& value) { return read_scheduler_address(value, config); }},
        {"certificate", path_into(config.certificate)},
        {"address", parsed(config.address, parse_host)},
        {"work_dir", path_into(config.work_dir)},
        {"cpus", parsed(config.cpu, parse_cpus)},
        {"memory", parsed(config.memory_bytes, parse_size)},
        {"attributes", texts_into(config.attributes, core::check_attribute)},
        {"resources", texts_into(config.counted, check_counted)},
        {"allow_root_jobs", parsed(config.allow_root_jobs, parse_bool)},
        {"isolation", parsed(config.isolation, parse_isolation)},
        {"cgroup_parent", parsed(config.cgroup_parent, parse_cgroup)},
        {"max_processes", parsed(config.max_processes, count_up_to(kMaxProcesses))},
        {"rule_check_interval", parsed(config.rule_check_interval, parse_interval)},
        {"max_output", parsed(config.max_output_bytes, parse_size)},
        {"keep_outputs", parsed(config.keep_outputs, count_up_to(kMaxCount))},
        {"keep_outputs_for", parsed(config.keep_outputs_for, parse_interval)},
        {"keep_outputs_size", parsed(config.keep_outputs_bytes, parse_size)},
        {"container_images",
         [&](const Value& value) { return read_container_images(value, config.container_images); }},
        {"image_library", path_into(config.bitstream_library)},
        {"prepare_timeout", parsed(config.prepare_timeout, parse_interval)},
        {"pin_cpus", parsed(config.pin_cpus, parse_bool)},
        {"shared_memory", parsed(config.host_shared_memory, parse_shared_memory)},
        {"gpu_memory_limits", parsed(config.gpu_memory_limits, parse_limit_policy)},
        {"prolog", path_into(scripts.prolog.program)},
        {"prolog_timeout", parsed(scripts.prolog.time_limit, parse_interval)},
        {"epilog", path_into(scripts.epilog.program)},
        {"epilog_timeout", parsed(scripts.epilog.time_limit, parse_interval)},
        {"health_check", path_into(scripts.health_check.program)},
        {"health_check_timeout", parsed(scripts.health_check.time_limit, parse_interval)},
        {"health_check_interval", parsed(scripts.health_check_interval, parse_interval)},
        {"lock_dir", path_into(config.lock_dir)},
        {"log_level", parsed(config.log_level, parse_log_level)},
        {"log_format", parsed(config.log_format, parse_log_format)},
        {"plugins",
         [&](const Value& value) { return read_plugins(value, config.plugins.emplace()); }},
    });
  };
  return load_filled(file).and_then(read).and_then([&]() -> Expected<NodeConfig> {
    if (config.remote && config.certificate.empty()) {
      return fail(
          "{}: a scheduler at HOST:PORT needs a 'certificate'; 'berth cert node' issues one", file);
    }
    return config;
  });
}

}  // namespace berth::config
