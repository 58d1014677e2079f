#include "config/daemon/plugin_config.hpp"

#include <algorithm>
#include <set>
#include <sstream>

#include "base/text.hpp"
#include "core/node/inventory.hpp"

namespace berth::config {
namespace {

using Readers = std::map<std::string, Value::Reader>;

constexpr std::uint64_t kMaxMajor = 4095;
constexpr std::uint64_t kMaxNumaNode = 1023;

Expected<std::string> any_text(std::string_view text) {
  return std::string(text);
}

/// An empty setting counts as unset.
Value::Reader optional_path(std::string* target) {
  return [target](const Value& value) {
    return value.is_empty() || value.text() == "" ? Expected<>() : path_into(*target)(value);
  };
}

/// Visits the words of a list, each item of which may itself be a list with commas.
Expected<> each_word(const Value& list, const std::function<Expected<>(const std::string&)>& take) {
  return list.each_item([&](const Value& item) {
    return item.with_text([&](const std::string& text) -> Expected<> {
      std::istringstream words(text);
      for (std::string word; std::getline(words, word, ',');) {
        if (trim(word).empty()) continue;
        if (auto taken = take(std::string(trim(word))); !taken) return taken;
      }
      return {};
    });
  });
}

Expected<> read_device(const Value& value, pb::Discover& request) {
  pb::FoundDevice device;
  device.set_kind("gpu");
  bool stand_in = false;
  std::int64_t memory = 0;
  const auto add_paths = [&](const Value& paths) {
    return paths.each_item(
        [&](const Value& path) { return path_into(*device.add_files()->mutable_path())(path); });
  };
  const auto numa_node = [&](const Value& number) {
    return number.with_text([&](const std::string& text) {
      return parse_count(text, kMaxNumaNode).map([&](std::uint64_t node) {
        device.set_numa_node(static_cast<std::int32_t>(node));
      });
    });
  };
  auto read = value.read_keys({
      {"id", parsed(*device.mutable_id(), parse_name)},
      {"kind", parsed(*device.mutable_kind(), parse_name)},
      {"model", parsed(*device.mutable_model(), any_text)},
      {"paths", add_paths},
      {"memory", parsed(memory, parse_size)},
      {"visible_variable", parsed(*device.mutable_visible_variable(), parse_name)},
      {"numa_node", numa_node},
      {"stand_in", parsed(stand_in, parse_bool)},
  });
  if (!read) return read;
  if (device.id().empty()) return value.error("the device needs an 'id'");
  if (device.files().empty()) return value.error("the device needs 'paths'");
  if (std::ranges::count(request.static_list().devices(), device.id(), &pb::FoundDevice::id) > 0) {
    return value.error(fmt::format("two devices have the id {}", device.id()));
  }
  device.set_kind(to_lower(device.kind()));
  device.set_stand_in(stand_in);
  if (memory > 0) device.set_memory_mib(memory / kMiB);
  *request.mutable_static_list()->add_devices() = std::move(device);
  return {};
}

Expected<> read_allow_list(const Value& list, pb::Discover& request) {
  std::set<std::uint64_t> indices;
  std::set<std::uint64_t> minors;
  auto read = each_word(list, [&](const std::string& word) {
    return parse_name(word).and_then([&](std::string name) -> Expected<> {
      std::istringstream pair(name);
      std::uint64_t index = 0;
      std::uint64_t minor_number = 0;
      const bool is_pair = pair >> index && pair.get() == ':' && pair >> minor_number && pair.eof();
      if (is_pair && (!indices.insert(index).second || !minors.insert(minor_number).second)) {
        return fail("{} repeats an index or a minor number", name);
      }
      request.add_only(std::move(name));
      return {};
    });
  });
  if (!read || !request.only().empty()) return read;
  return list.error("the list is empty; name the devices to offer, or remove the key to offer all");
}

/// `readers` are the keys that only this plugin has.
Expected<> read_plugin(const Value& value, PluginConfig& plugin, Readers readers) {
  pb::Discover& request = plugin.request;
  Duration time_limit(request.time_limit_ms());
  readers["interval"] = parsed(plugin.interval, parse_interval);
  readers["timeout"] = parsed(time_limit, parse_interval);
  readers["fault_hold"] = parsed(plugin.fault_hold, parse_duration);
  readers["prepare"] = optional_path(request.mutable_commands()->mutable_prepare());
  readers["release"] = optional_path(request.mutable_commands()->mutable_clean_up());
  readers["only"] = [&](const Value& list) { return read_allow_list(list, request); };
  readers["allow_outside"] = [&](const Value& list) {
    return each_word(list, [&](const std::string& program) -> Expected<> {
      if (const auto all = parse_bool(program); all != false)
        request.add_allow_outside(all ? "all" : program.substr(program.rfind('/') + 1));
      return {};
    });
  };
  return value.read_keys(readers).map([&] { request.set_time_limit_ms(time_limit.count()); });
}

Readers with_program(pb::Discover& request, Readers readers) {
  readers["program"] = optional_path(request.mutable_commands()->mutable_program());
  return readers;
}

Readers with_folders(pb::Discover& request, Readers readers) {
  readers["device_dir"] = optional_path(request.mutable_folders()->mutable_dev());
  readers["sys_dir"] = optional_path(request.mutable_folders()->mutable_sys());
  return readers;
}

Expected<> read_static(const Value& value, PluginConfig& plugin) {
  const auto devices = [&](const Value& list) {
    return list.each_item([&](const Value& item) { return read_device(item, plugin.request); });
  };
  const auto majors = [&](const Value& list) {
    return list.each_item([&](const Value& item) {
      return parsed(*plugin.request.mutable_static_list()->mutable_exclusive_majors()->Add(),
                    count_up_to(kMaxMajor))(item);
    });
  };
  return read_plugin(
      value, plugin,
      with_program(plugin.request, {{"devices", devices}, {"exclusive_majors", majors}}));
}

Expected<> read_nvidia(const Value& value, PluginConfig& plugin) {
  pb::Discover& request = plugin.request;
  pb::Discover::Nvidia& own = *request.mutable_nvidia();
  const auto library = [&](const Value& setting) {
    if (setting.text().and_then(parse_bool) != false)
      return optional_path(own.mutable_library())(setting);
    own.set_library("off");
    return Expected<>();
  };
  return read_plugin(
      value, plugin,
      with_folders(request,
                   {{"tool", optional_path(own.mutable_tool())},
                    {"library", library},
                    {"proc_dir", optional_path(request.mutable_folders()->mutable_proc())}}));
}

Expected<> read_amd(const Value& value, PluginConfig& plugin) {
  return read_plugin(value, plugin, with_folders(plugin.request, {}));
}

Expected<> read_intel_fpga(const Value& value, PluginConfig& plugin) {
  pb::Discover& request = plugin.request;
  pb::Discover::IntelFpga& own = *request.mutable_intel_fpga();
  const auto devices = [&](const Value& list) {
    return each_word(list, [&](const std::string& entry) -> Expected<> {
      own.set_device_list(
          own.device_list().empty() ? entry : fmt::format("{},{}", own.device_list(), entry));
      return {};
    });
  };
  return read_plugin(value, plugin,
                     with_folders(request, {{"tool", optional_path(own.mutable_tool())},
                                            {"devices", devices},
                                            {"script", optional_path(own.mutable_script())}}));
}

Expected<> read_xrt(const Value& value, PluginConfig& plugin) {
  return read_plugin(
      value, plugin,
      with_folders(plugin.request,
                   {{"tool", optional_path(plugin.request.mutable_xrt()->mutable_tool())}}));
}

/// In a list, each has a name, so that it keeps its devices when the others change.
Expected<> read_script(const Value& value, bool in_list, std::vector<PluginConfig>& plugins) {
  PluginConfig plugin = default_plugin("script");
  pb::Discover& request = plugin.request;
  pb::Discover::Script& own = *request.mutable_script();
  std::string name;
  auto read = read_plugin(
      value, plugin,
      with_program(request,
                   {{"name", parsed(name, parse_name)},
                    {"discover", optional_path(own.mutable_program())},
                    {"resources_file", optional_path(own.mutable_resources_file())},
                    {"kind", parsed(*own.mutable_kind(), parse_name)},
                    {"visible_variable", parsed(*own.mutable_visible_variable(), parse_name)}}));
  if (!read) return read;
  if (own.program().empty() == own.resources_file().empty())
    return value.error("it needs either 'discover' or 'resources_file'");
  own.set_kind(to_lower(own.kind()));
  if (in_list && name.empty())
    name = std::filesystem::path(own.program() + own.resources_file()).stem();
  if (!name.empty()) request.set_plugin("script:" + name);
  const auto same_name = [&](const PluginConfig& other) {
    return other.request.plugin() == request.plugin();
  };
  if ((!name.empty() && !is_plain_name(name)) || std::ranges::any_of(plugins, same_name)) {
    return value.error(fmt::format("give it a 'name' of its own; {}", kPlainNameRule));
  }
  plugins.push_back(std::move(plugin));
  return {};
}

/// `plugins: [nvidia, amd]` is those with their default settings.
Expected<> read_names(const Value& list, std::vector<PluginConfig>& plugins) {
  std::set<std::string> seen;
  return each_word(list, [&](const std::string& name) -> Expected<> {
    if (std::ranges::count(core::kVendorPlugins, name) == 0) {
      return fail(
          "'{}' is not one of {}; a plugin with settings is written as 'NAME: SETTINGS', with no "
          "dash",
          printable(name), fmt::join(core::kVendorPlugins, ", "));
    }
    if (seen.insert(name).second) plugins.push_back(default_plugin(name));
    return {};
  });
}

}  // namespace

Expected<> read_plugins(const Value& value, std::vector<PluginConfig>& plugins) {
  if (value.is_list() || (!value.is_empty() && value.text())) return read_names(value, plugins);
  const auto reader = [&](const char* name, auto read) {
    return Readers::value_type(name, [&plugins, name, read](const Value& settings) {
      return read(settings, plugins.emplace_back(default_plugin(name)));
    });
  };
  const auto scripts = [&](const Value& list) {
    if (!list.is_list()) return read_script(list, false, plugins);
    return list.each_item([&](const Value& item) { return read_script(item, true, plugins); });
  };
  return value.read_keys({reader("static", read_static),
                          reader("nvidia", read_nvidia),
                          reader("amd", read_amd),
                          reader("intel-fpga", read_intel_fpga),
                          reader("xrt", read_xrt),
                          {"script", scripts}});
}

PluginConfig default_plugin(const std::string& name) {
  // Looking at files is cheap; running a vendor's tool is not.
  PluginConfig plugin{.interval = std::chrono::seconds(30)};
  if (name == "static") plugin.interval = std::chrono::seconds(5);
  if (name == "nvidia" || name == "amd") plugin.interval = std::chrono::seconds(10);
  plugin.request.set_plugin(name);
  plugin.request.set_time_limit_ms(Duration(std::chrono::seconds(20)).count());
  return plugin;
}

}  // namespace berth::config
