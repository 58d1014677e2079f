#include "devices/intel_fpga/intel_fpga_plugin.hpp"

#include "devices/device_work.hpp"
#include "devices/intel_fpga/aocl_report.hpp"
#include "devices/intel_fpga/card_files.hpp"
#include "devices/vendor_tool.hpp"
#include "native/sys/device_holders.hpp"
#include "native/sys/fields.hpp"

namespace berth::devices {
namespace {

using Cards = std::vector<pb::FoundDevice>;
using Addresses = std::map<std::string, std::string>;

constexpr std::chrono::seconds kTimeToStart(10);
constexpr const char* kPhysicalName = "physical_name";
constexpr const char* kAddressesFile = "intel-fpga-addresses";
constexpr const char* kNoAocl =
    "aocl is not under INTELFPGAOCLSDKROOT or ALTERAOCLSDKROOT, nor on PATH; set "
    "plugins.intel-fpga.tool";

/// `path` is the program, its folder or the SDK's.
std::string aocl_at(const std::string& path) {
  for (const char* rest : {"", "/aocl", "/bin/aocl"}) {
    if (!path.empty() && is_executable(path + rest)) return path + rest;
  }
  return {};
}

std::string find_aocl(const std::string& configured) {
  if (auto aocl = aocl_at(configured); !aocl.empty()) return aocl;
  for (const char* variable : {"INTELFPGAOCLSDKROOT", "ALTERAOCLSDKROOT"}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0' && is_executable(native::join(root, "bin/aocl")))
      return native::join(root, "bin/aocl");
  }
  return find_tool("aocl");
}

/// Only the text counts, since `aocl` may exit with 1 when all is well.
Expected<Cards> diagnose(const std::string& aocl, const pb::Discover& request) {
  if (aocl.empty()) return fail("{}", kNoAocl);
  const auto ran = run_tool({aocl, "diagnose"}, request);
  if (!ran) return tl::unexpected(ran.error());
  return parse_aocl_report(ran->out).map_error([&](const Failure& error) {
    return fmt::format("{}; {}", error.message, describe_exit(aocl, *ran));
  });
}

bool is_listed_by_operator(const pb::Discover& request) {
  return !request.intel_fpga().device_list().empty() || !request.intel_fpga().script().empty();
}

Expected<Cards> listed_cards(const pb::Discover& request) {
  std::string text = request.intel_fpga().device_list();
  std::string source = "plugins.intel-fpga.devices";
  if (text.empty()) {
    source = request.intel_fpga().script();
    const auto ran = run_tool({source}, request);
    if (!ran) return tl::unexpected(ran.error());
    if (ran->exit_code != 0) return tl::unexpected(describe_exit(source, *ran));
    text = ran->out;
  }
  auto cards = parse_card_list(text);
  if (!cards) return fail("{}: {}", source, cards.error().message);
  for (auto& card : *cards) find_listed_file(request, *card.mutable_files(0));
  return cards;
}

/// Cards go by their PCI addresses. Two that print the same one, as in different PCI domains, keep
/// their physical names.
void name_by_address(Cards& cards) {
  std::multiset<std::string> addresses;
  for (const auto& card : cards) addresses.insert(full_pci_address(card.bus_id()));
  for (auto& card : cards) {
    add_attribute(card, kPhysicalName, card.id());
    const std::string address = full_pci_address(card.bus_id());
    if (!address.empty() && addresses.count(address) == 1) card.set_id(address);
  }
}

Addresses stored_addresses(const std::string& work_dir) {
  if (work_dir.empty()) return {};
  const auto text = native::read_file(native::join(work_dir, kAddressesFile)).value_or("");
  const auto fields = native::Fields::parse(kAddressesFile, text).value_or(native::Fields());
  Addresses addresses;
  for (const auto& entry : fields.all("card")) {
    if (const auto words = native::split(entry, ' '); words.size() == 2)
      addresses.emplace(words[0], words[1]);
  }
  return addresses;
}

/// A full disk must not fail the discovery.
void store_addresses(const Addresses& addresses, const std::string& work_dir) {
  native::Fields fields;
  for (const auto& [name, address] : addresses)
    fields.add("card", fmt::format("{} {}", name, address));
  if (const auto folder = native::open_file(work_dir, O_RDONLY | O_DIRECTORY)) {
    native::replace_file(folder->get(), kAddressesFile, fields.format(kAddressesFile),
                         native::Sync::no);
  }
}

Expected<Cards> captured_cards(const std::string& file) {
  auto cards = native::read_file(file).and_then(parse_aocl_report);
  if (cards) name_by_address(*cards);
  return cards;
}

bool is_any_open(const Cards& cards) {
  std::set<DeviceNumber> numbers;
  for (const auto& card : cards) {
    for (const auto& file : card.files()) {
      if (const auto number = native::device_number_at(file.path())) numbers.insert(*number);
    }
  }
  return !numbers.empty() && !native::find_holders(numbers).empty();
}

/// `aocl diagnose` opens every idle card, and a job's own open can fail meanwhile. It runs beside
/// jobs only for the sake of a free card that may have recovered, and only while they hold theirs
/// open.
bool would_disturb_jobs(const Cards& cards, const pb::Discover& request) {
  const auto assigned = assigned_devices(request);
  const bool wanted = std::ranges::any_of(cards, [&](const pb::FoundDevice& card) {
    return !card.healthy() && !assigned.contains(card.id());
  });
  return std::ranges::any_of(cards, [&](const pb::FoundDevice& card) {
    return assigned.contains(card.id()) && (!wanted || !is_any_open({card}));
  });
}

/// Empty for a card of the operator's list.
std::string physical_name_of(const auto& card) {
  const auto name = std::ranges::find(card.attributes(), kPhysicalName, &pb::Attribute::key);
  return name == card.attributes().end() ? "" : name->value();
}

/// `aocl` counts only the cards that answer it, so a busy card renumbers those behind it.
Expected<std::string> present_alias(const std::string& aocl, const pb::DeviceWork& work) {
  const std::string name = physical_name_of(work.device());
  if (name.empty()) return work.device().address();
  const auto cards = diagnose(aocl, work.settings());
  if (!cards) return fail("cannot tell the card's alias: {}", cards.error().message);
  const auto card = std::ranges::find(*cards, name, &pb::FoundDevice::id);
  if (card == cards->end()) return fail("aocl no longer lists {}", name);
  return card->address();
}

/// `aocl` knows the bitstream among its arguments by the ending.
Expected<std::string> bitstream_as_aocx(const pb::DeviceWork& work) {
  if (work.bitstream_file().ends_with(".aocx")) return work.bitstream_file();
  auto link = fmt::format("{}/{}.aocx", work.settings().work_dir(), work.device().id());
  ::unlink(link.c_str());
  if (::symlink(work.bitstream_file().c_str(), link.c_str()) != 0)
    return native::cannot("make", link);
  return link;
}

}  // namespace

bool IntelFpgaPlugin::is_present() {
  return !find_aocl({}).empty() || !board_driver_majors({}).empty();
}

/// A card that fails prints no PCI address, and must keep its id all the same, also after a
/// restart: under another it would be taken from its owner.
void IntelFpgaPlugin::recall_addresses(const pb::Discover& request, Cards& cards) {
  if (addresses_.empty()) addresses_ = stored_addresses(request.work_dir());
  const Addresses before = addresses_;
  for (auto& card : cards) {
    auto& known = addresses_[card.id()];
    if (card.bus_id().empty() && std::ranges::count(cards, known, &pb::FoundDevice::bus_id) == 0)
      card.set_bus_id(known);
    known = card.bus_id();
  }
  if (addresses_ != before) store_addresses(addresses_, request.work_dir());
}

/// Without the figures, which would be out of date.
Cards IntelFpgaPlugin::last_report() {
  for (auto& card : last_cards_) card.clear_telemetry();
  return last_cards_;
}

Expected<Cards> IntelFpgaPlugin::attached_cards(const std::string& aocl,
                                                const pb::Discover& request, pb::Discovery& found) {
  const std::unique_lock lock(aocl_mutex_, std::try_to_lock);
  if (!last_cards_.empty() && (!lock || std::chrono::steady_clock::now() < starting_until_ ||
                               would_disturb_jobs(last_cards_, request)))
    return last_report();
  auto cards = diagnose(aocl, request);
  if (!cards) {
    // One card that a job or a programmer has open can stall the report on all of them.
    if (!is_any_open(last_cards_)) {
      last_cards_.clear();
      return cards;
    }
    found.add_warnings("a card is in use, so the last report stands in for this failure: " +
                       cards.error().message);
    return last_report();
  }
  for (const auto& card : *cards) {
    if (!has_row(card)) found.add_warnings(fmt::format("{}: {}", card.address(), card.reason()));
  }
  std::erase_if(*cards, std::not_fn(has_row));
  for (auto& card : *cards) add_card_files(card.id(), request, card);
  recall_addresses(request, *cards);
  name_by_address(*cards);
  last_cards_ = *cards;
  return cards;
}

pb::Discovery IntelFpgaPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  std::string aocl;
  Expected<Cards> cards;
  if (request.captured_report().empty()) {
    aocl = find_aocl(request.intel_fpga().tool());
    if (!request.intel_fpga().tool().empty() && aocl_at(request.intel_fpga().tool()).empty())
      found.add_warnings("plugins.intel-fpga.tool: there is no executable aocl at " +
                         request.intel_fpga().tool());
    for (const auto major_number : board_driver_majors(request))
      found.add_exclusive_majors(major_number);
    cards = is_listed_by_operator(request) ? listed_cards(request)
                                           : attached_cards(aocl, request, found);
  } else {
    cards = captured_cards(request.captured_report());
  }
  if (!cards) {
    found.set_error(cards.error().message);
    return found;
  }
  for (auto& card : *cards) {
    card.set_programmable(!aocl.empty());
    *found.add_devices() = std::move(card);
  }
  return found;
}

Expected<Command> IntelFpgaPlugin::prepare(const pb::DeviceWork& work) const {
  if (work.action() != pb::DeviceWork::PROGRAM) return Plugin::prepare(work);
  const std::string aocl = find_aocl(work.settings().intel_fpga().tool());
  if (aocl.empty()) return fail("{}", kNoAocl);
  return present_alias(aocl, work).and_then([&](const std::string& alias) {
    return bitstream_as_aocx(work).map([&](const std::string& file) {
      return Command{aocl, "program", alias, file};
    });
  });
}

/// Each board package words success in its own way, so only the known words for failure count.
Expected<> IntelFpgaPlugin::confirm_bitstream(const pb::DeviceWork& work, const Command& command,
                                              const native::CommandOutput& output) const {
  if (says(output, "program failed") || says(output, "error programming"))
    return fail("aocl did not load the image: {}", last_words(output));
  const std::string& used = command.at(2);
  const auto alias = present_alias(command[0], work);
  if (!alias) return fail("cannot confirm which card was programmed: {}", alias.error().message);
  if (*alias != used) {
    return fail(
        "the card's alias changed from {} to {} during programming, so the image may have gone to "
        "another card",
        used, *alias);
  }
  starting_until_ = std::chrono::steady_clock::now() + kTimeToStart;
  return {};
}

std::unique_lock<std::mutex> IntelFpgaPlugin::lock_for_programming() const {
  return std::unique_lock(aocl_mutex_);
}

}  // namespace berth::devices
