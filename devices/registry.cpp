#include <algorithm>

#include "base/text.hpp"
#include "devices/amd/amd_plugin.hpp"
#include "devices/intel_fpga/intel_fpga_plugin.hpp"
#include "devices/nvidia/nvidia_plugin.hpp"
#include "devices/plugin.hpp"
#include "devices/script/script_plugin.hpp"
#include "devices/static/static_plugin.hpp"
#include "devices/xrt/xrt_plugin.hpp"

namespace berth::devices {
namespace {

struct Entry {
  std::string_view name;
  std::unique_ptr<Plugin> (*make)();
  bool (*is_present)();
};

template <class Kind>
Entry entry(std::string_view name) {
  return {name, []() -> std::unique_ptr<Plugin> { return std::make_unique<Kind>(); },
          [] {
            if constexpr (requires { Kind::is_present(); }) return Kind::is_present();
            return false;
          }};
}

std::vector<Entry> entries() {
  std::vector<Entry> all;
  all.push_back(entry<NvidiaPlugin>("nvidia"));
  all.push_back(entry<AmdPlugin>("amd"));
  all.push_back(entry<IntelFpgaPlugin>("intel-fpga"));
  all.push_back(entry<XrtPlugin>("xrt"));
  all.push_back(entry<ScriptPlugin>("script"));
  all.push_back(entry<StaticPlugin>("static"));
  return all;
}

}  // namespace

std::vector<std::string> plugin_names() {
  std::vector<std::string> names;
  for (const auto& known : entries()) names.emplace_back(known.name);
  std::ranges::sort(names);
  return names;
}

Expected<std::unique_ptr<Plugin>> make_plugin(const std::string& name) {
  for (const auto& known : entries()) {
    if (known.name == name.substr(0, name.find(':'))) return known.make();
  }
  return fail("there is no plugin '{}'; the plugins are {}", printable(name),
              fmt::join(plugin_names(), ", "));
}

std::vector<std::string> detect_plugins() {
  std::vector<std::string> names;
  for (const auto& known : entries()) {
    if (known.is_present()) names.emplace_back(known.name);
  }
  return names;
}

}  // namespace berth::devices
