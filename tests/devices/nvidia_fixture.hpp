#pragma once

// The nvidia plugin, on a stand-in NVML and a stand-in nvidia-smi.

#include "core/node/device_forms.hpp"
#include "devices/plugin.hpp"
#include "tests/checkout.hpp"
#include "tests/core/checks.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test::nvidia_plugin {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

inline constexpr auto kCard = &NvidiaMachine::card;
inline constexpr auto kInstance = &NvidiaMachine::instance;

inline std::string gpu_xml(unsigned index, unsigned minor_number, const std::string& more = "") {
  return fmt::format(R"(<gpu id="00000000:1{0}:00.0"><product_name>Stand-in T4</product_name>
<uuid>GPU-{0}</uuid><minor_number>{1}</minor_number>{2}</gpu>)",
                     index, minor_number, more);
}

class Nvidia : public testing::Test {
 protected:
  Nvidia() {
    fs::create_directories(temp.path("dev/nvidia-caps"));
    for (const char* name : {"0", "1", "2", "3", "-caps/nvidia-cap10", "-caps/nvidia-cap11",
                             "-caps/nvidia-cap20", "-caps/nvidia-cap21", "-caps/nvidia-cap22"}) {
      fs::create_symlink("/dev/zero", temp.path("dev/nvidia") + name);
    }
    request.set_plugin("nvidia");
    request.mutable_nvidia()->set_library(temp.path("nvml.so"));
    request.mutable_nvidia()->set_tool(temp.path("nvidia-smi"));
    request.mutable_folders()->set_dev(temp.path("dev"));
    request.mutable_folders()->set_proc(temp.path("proc"));
    request.mutable_folders()->set_sys(temp.path("sys"));
    request.set_work_dir(temp.path());
  }

  /// Also keeps the answer in `found`.
  std::vector<pb::FoundDevice> discover() {
    found = devices::run_discovery(*plugin, request);
    return {found.devices().begin(), found.devices().end()};
  }

  /// What a discovery says of each device, as "ID TEXT", or "ID" where it says nothing.
  Texts each(const std::string& (pb::FoundDevice::*field)() const) {
    Texts texts;
    for (const auto& device : discover())
      texts.push_back(device.id() + ((device.*field)().empty() ? "" : " ") + (device.*field)());
    return texts;
  }

  /// A shared one has a '+'.
  static Texts files_of(const pb::FoundDevice& device) {
    Texts names;
    for (const auto& file : device.files())
      names.push_back(fs::path(file.path()).filename().string() + (file.shared() ? "+" : ""));
    return names;
  }

  /// `cases` are those of a shell's `case` on the arguments, and may follow the report.
  void set_smi(const std::string& gpus, const std::string& cases = "") {
    machine.put("report.xml", "<nvidia_smi_log>" + gpus + "</nvidia_smi_log>");
    machine.put(
        "nvidia-smi",
        fmt::format("#!/bin/sh\ncd {}\ncase \"$*\" in\n{}\n'-x -q') cat report.xml ;;\nesac\n",
                    temp.path(), cases));
  }

  void put_in_proc(unsigned index, unsigned minor_number) {
    machine.put(fmt::format("proc/driver/nvidia/gpus/0000:1{}:00.0/information", index),
                fmt::format("Model: \t\t Stand-in A100\nIRQ:   \t\t 77\nGPU UUID: \t GPU-{}\n"
                            "Device Minor: \t {}\n",
                            index, minor_number));
  }

  /// Has the plugin let go of these devices of the last discovery, and of no others.
  void let_go(const Texts& ids) {
    request.clear_let_go();
    for (const auto& device : found.devices()) {
      if (std::ranges::count(ids, device.id()) > 0)
        *request.add_let_go() = core::known_device(device);
    }
  }

  TempFolder temp;
  NvidiaMachine machine{temp.path()};
  pb::Discover request;
  pb::Discovery found;
  std::unique_ptr<devices::Plugin> plugin = must(devices::make_plugin("nvidia"));
};

}  // namespace berth::test::nvidia_plugin
