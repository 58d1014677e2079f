#pragma once

#include <map>

#include "devices/plugin.hpp"

namespace berth::devices {

/// AMD's GPUs, from the files of their compute driver in sysfs. It runs no program.
class AmdPlugin final : public Plugin {
 public:
  static bool is_present();

  pb::Discovery discover(const pb::Discover& request) override;

  [[nodiscard]] Expected<MemoryByProcess> memory_by_process(
      const pb::DeviceWork& work) const override;

 private:
  void note_memory_errors(const std::string& card_folder, pb::FoundDevice& device);

  std::map<std::string, std::uint64_t> memory_errors_;  ///< By device id, at the last discovery.
};

}  // namespace berth::devices
