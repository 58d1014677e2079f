#pragma once

#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "native/sys/spawn.hpp"

namespace berth::test {

/// A folder that plays a machine with NVIDIA's driver: the stand-in NVML, whose source describes
/// the words used here, and the driver's files in proc/. Files change by a rename, as a node may be
/// reading them.
class NvidiaMachine {
 public:
  explicit NvidiaMachine(std::filesystem::path folder) : folder_(std::move(folder)) {
    std::filesystem::copy_file(native::sibling_program("libstand-in-nvml.so"), folder_ / "nvml.so");
  }

  /// A healthy card GPU-INDEX on the bus 1INDEX. Words in `more` win.
  static std::string card(unsigned index, unsigned minor_number, const std::string& more = "") {
    return fmt::format(
        "uuid=GPU-{0} name=Stand-in_A100 bus=00000000:1{0}:00.0 minor={1} mib=8000,0 events=0xb "
        "{2}",
        index, minor_number, more);
  }

  /// MIG-GI-CI, on the card 0.
  static std::string instance(unsigned place, unsigned gi, unsigned ci) {
    return fmt::format(
        "place=0:{0} gi={1} ci={2} uuid=MIG-{1}-{2} name=Stand-in_A100_MIG_1g.{1}gb mib={1}000,0",
        place, gi, ci);
  }

  void put(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / "draft") << text;
    std::filesystem::permissions(folder_ / "draft", std::filesystem::perms::owner_all);
    std::filesystem::rename(folder_ / "draft", folder_ / name);
  }

  /// The cards, and then the instances.
  void set(const std::vector<std::string>& things, const std::string& driver = "") const {
    put("nvml.state", fmt::format("driver=1 {}\n{}\n", driver, fmt::join(things, "\n")));
  }

  void raise(const std::string& event) {
    events_ += event + '\n';
    put("nvml.events", events_);
  }

  void raise_xid(unsigned card_index, unsigned xid, const std::string& more = "") {
    raise(fmt::format("card={} type=8 data={} {}", card_index, xid, more));
  }

  /// "UUID CGROUP SOFT HARD" for each memory limit that has been set.
  [[nodiscard]] std::vector<std::string> limits() const {
    std::vector<std::string> lines;
    std::ifstream file(folder_ / "nvml.limits");
    for (std::string line; std::getline(file, line);) lines.push_back(line);
    return lines;
  }

  /// The capability of the instance G is 10 G, and that of its compute instance C is 10 G + C + 1.
  void list_capabilities(unsigned card_minor) const {
    std::string text = "config 1\nmonitor 2\n";
    for (unsigned gi = 1; gi <= 2; ++gi) {
      text += fmt::format("gpu{}/gi{}/access {}0\n", card_minor, gi, gi);
      for (unsigned ci = 0; ci <= 1; ++ci)
        text += fmt::format("gpu{0}/gi{1}/ci{2}/access {1}{3}\n", card_minor, gi, ci, ci + 1);
    }
    put("proc/driver/nvidia-caps/mig-minors", text);
  }

 private:
  std::filesystem::path folder_;
  std::string events_;
};

}  // namespace berth::test
