#include "devices/known_cards.hpp"

#include <algorithm>
#include <filesystem>

#include "base/amounts.hpp"
#include "devices/device_file.hpp"
#include "devices/intel_fpga/card_files.hpp"
#include "devices/nvidia/driver_files.hpp"
#include "devices/nvidia/tables.hpp"
#include "devices/vendor_tool.hpp"
#include "devices/xrt/xrt_report.hpp"
#include "native/sys/device_holders.hpp"

namespace berth::devices {
namespace {

namespace fs = std::filesystem;
using native::join;

/// A class of devices whose major all vendors share.
struct SharedClass {
  const char* in_sys;
  const char* in_dev;
  std::uint32_t major_number;
};

constexpr std::array kSharedClasses{SharedClass{"drm", "dri", 226},
                                    SharedClass{"accel", "accel", 261}};

/// As /proc/devices names those that have a major of their own.
constexpr std::array kDrivers{"nvidia-nvswitch", "nvidia-nvlink",   "xclmgmt",       "dfl-port",
                              "dfl-fme",         "intel-fpga-port", "intel-fpga-fme"};

class Finder {
 public:
  explicit Finder(const pb::Discover& request)
      : request_(request),
        dev_(or_default(request.folders().dev(), "/dev")),
        sys_(or_default(request.folders().sys(), "/sys")) {}

  pb::Discovery find() && {
    find_nvidia();
    for (const auto& shared : kSharedClasses) find_in(shared);
    find_kfd();
    find_xrt_files();
    find_intel();
    const std::string drivers =
        native::read_file(or_default(request_.folders().proc(), "/proc") + "/devices").value_or("");
    for (const char* driver : kDrivers) {
      if (const auto major_number = nvidia::parse_major(drivers, driver))
        found_.add_exclusive_majors(*major_number);
    }
    found_.set_plugin(request_.plugin());
    return std::move(found_);
  }

 private:
  pb::FoundDevice& card_at(const std::string& bus_id, const char* vendor, const char* kind) {
    const auto known =
        std::ranges::find(*found_.mutable_devices(), bus_id, &pb::FoundDevice::bus_id);
    if (known != found_.mutable_devices()->end()) return *known;
    pb::FoundDevice& card = *found_.add_devices();
    card.set_bus_id(bus_id);
    card.set_plugin(vendor);
    card.set_kind(kind);
    card.set_excluded(true);
    return card;
  }

  /// `name` is relative to the folder of device files. One that is not there is left out.
  void add_file(const std::string& name, pb::FoundDevice& card, bool shared = false) const {
    pb::DeviceFile file;
    file.set_path(join(dev_, name));
    file.set_shared(shared);
    if (look_up_number(file) && file.has_number()) *card.add_files() = std::move(file);
  }

  void forbid(const std::string& name) {
    pb::FoundDevice nobodys;
    add_file(name, nobodys);
    found_.mutable_forbidden_files()->MergeFrom(nobodys.files());
  }

  void find_nvidia() {
    nvidia::add_driver_nodes(request_, found_);
    if (!native::exists(dev_ + "/nvidiactl")) found_.clear_shared_nodes();
    for (const auto& listed : nvidia::cards_in_proc(request_).cards) {
      pb::FoundDevice& card = card_at(listed.bus_id(), "nvidia", "gpu");
      if (nvidia::has_uuid(listed)) card.set_address(listed.id());
      if (listed.has_minor_number()) add_file(fmt::format("nvidia{}", listed.minor_number()), card);
      add_file("nvidiactl", card, true);
    }
  }

  /// The card of a known vendor that this folder in sysfs stands for, if any.
  pb::FoundDevice* card_in(const std::string& folder) {
    std::error_code ignored;
    const std::string name = fs::canonical(folder, ignored).filename();
    const std::string driver = fs::path(native::read_link(folder + "/driver")).filename();
    if (driver == "nvidia") return &card_at(name, "nvidia", "gpu");
    // Each further partition of an AMD card is a platform device with no driver.
    if (driver == "amdgpu" || name.starts_with("amdgpu_xcp")) return &card_at(name, "amd", "gpu");
    if (driver == "xocl") return &card_at(name, "xrt", "fpga");
    if (driver == "amdxdna") return &card_at(name, "xrt", "npu");
    return nullptr;
  }

  /// The whole major is denied and other vendors' files are excepted, so that a card is closed from
  /// the moment that it is plugged in.
  void find_in(const SharedClass& shared) {
    found_.add_exclusive_majors(shared.major_number);
    for (const auto& name : sorted_names(join(dev_, shared.in_dev))) {
      const std::string file = join(shared.in_dev, name);
      const auto number = native::device_number_at(join(dev_, file));
      const std::string folder = fmt::format("{}/class/{}/{}/device", sys_, shared.in_sys, name);
      if (!number || !native::exists(folder)) continue;
      if (pb::FoundDevice* card = card_in(folder)) {
        add_file(file, *card);
      } else if (::access(join(dev_, file).c_str(), R_OK | W_OK) == 0) {
        auto& open = *found_.add_shared_nodes();
        open.set_major_number(number->major_number);
        open.set_minor_number(number->minor_number);
      }
    }
  }

  void find_kfd() {
    forbid("kfd");
    for (auto& card : *found_.mutable_devices()) {
      if (card.plugin() == "amd") add_file("kfd", card, true);
    }
  }

  /// A user function's files in xfpga/ are named like "xvc_pub.u45825.0", after its PCI address.
  void find_xrt_files() {
    for (const auto& name : sorted_names(dev_)) {
      if (name.starts_with("xclmgmt")) forbid(name);
    }
    for (const auto& name : sorted_names(dev_ + "/xfpga")) {
      const auto number = native::device_number_at(join(dev_ + "/xfpga", name));
      if (!number) continue;
      if (number->major_number > kMiscMajor) found_.add_exclusive_majors(number->major_number);
      forbid("xfpga/" + name);
      const auto parts = native::split(name, '.');
      for (auto& card : *found_.mutable_devices()) {
        const auto instance =
            card.plugin() == "xrt" ? xrt_instance_of(card.bus_id()) : std::nullopt;
        if (instance && std::ranges::count(parts, fmt::format("u{}", *instance)) > 0)
          add_file("xfpga/" + name, card);
      }
    }
  }

  void find_intel() {
    for (const auto major_number : board_driver_majors(request_))
      found_.add_exclusive_majors(major_number);
    for (const auto& name : sorted_names(dev_)) {
      for (const auto& file : files_of_card_at(name, request_))
        add_file(file, card_at(name, "intel-fpga", "fpga"));
    }
  }

  const pb::Discover& request_;
  std::string dev_;
  std::string sys_;
  pb::Discovery found_;
};

/// Positions count the cards of one vendor, as its tools do: the first that has any of the kind.
const pb::FoundDevice* card_named(const pb::Discovery& known, const pb::FoundDevice& device) {
  std::vector<const pb::FoundDevice*> cards;
  for (const auto& card : known.devices()) {
    if (card.kind() != device.kind() || card.files().empty()) continue;
    if (device.address() == card.address() || device.address() == card.bus_id()) return &card;
    if (cards.empty() || cards[0]->plugin() == card.plugin()) cards.push_back(&card);
  }
  std::ranges::sort(cards, {}, &pb::FoundDevice::bus_id);
  const auto position = parse_count(device.address(), UINT32_MAX);
  return position && *position < cards.size() ? cards[*position] : nullptr;
}

}  // namespace

pb::Discovery find_known_cards(const pb::Discover& request) {
  return Finder(request).find();
}

void match_known_card(const pb::Discovery& known, pb::FoundDevice& device) {
  if (!device.files().empty() || device.address().empty() || device.stand_in()) return;
  const pb::FoundDevice* card = card_named(known, device);
  if (card == nullptr) return;
  *device.add_files() = card->files(0);
  // A job counts only the cards that it can open, so the host's position would mislead it.
  if (card->address().empty()) {
    device.clear_visible_variable();
  } else {
    device.set_address(card->address());
  }
}

}  // namespace berth::devices
