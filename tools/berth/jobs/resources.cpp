// `berth resources`

#include "tools/berth/command_line/flags.hpp"
#include "tools/common/json.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

int print_resources(const std::string& kind) {
  const char* variable = std::getenv("BERTH_RESOURCES");
  Json resources = Json::parse(variable == nullptr ? "" : variable, nullptr, false);
  if (!resources.is_object())
    return complain("this works only inside a job, where Berth sets BERTH_RESOURCES");
  // Programs on Spark take an address for a position in CUDA_VISIBLE_DEVICES.
  const Json::json_pointer ordinals = Json::json_pointer() / to_lower(kind) / "ordinals";
  const Json::json_pointer addresses =
      resources.contains(ordinals) ? ordinals : ordinals.parent_pointer() / "addresses";
  const Json line{
      {"name", kind},
      {"addresses", resources.contains(addresses) ? resources[addresses] : Json::array()}};
  print(views::to_text(line) + '\n');
  return 0;
}

int resources(Flags& flags) {
  std::string kind;
  flags.option("KIND", kind, "", "Such as gpu").required();
  return flags.then([&] { return print_resources(kind); });
}

}  // namespace

extern const Command kResourcesCommand{
    "resources", "Inside a job: print its devices as a Spark discovery script does",
    "  berth resources gpu", resources};

}  // namespace berth::tools
