#include "state/node_store.hpp"

namespace berth::state {

namespace fs = std::filesystem;

Expected<OpenedNodeStore> open_node_store(const fs::path& folder, Access access) {
  std::vector<std::string> warnings;
  const auto aside = [&] {
    return fmt::format("{}.damaged-{}", folder.string(), warnings.size() + 1);
  };
  std::error_code error;
  while (fs::exists(aside(), error)) {
    fs::permissions(aside(), fs::perms::owner_all, error);
    warnings.push_back("a damaged store is kept in " + aside());
  }

  auto opened = Store::load(folder, access);
  if (!opened && opened.error().code == Failure::Code::damaged && access == Access::read_write) {
    fs::rename(folder, aside(), error);
    if (error) return fail("cannot move the damaged store aside: {}", error.message());
    warnings.push_back(fmt::format("the store was damaged ({}) and is kept in {}",
                                   opened.error().message, aside()));
    opened = Store::load(folder, access);
  }
  if (!opened) return fail("cannot open {}: {}", folder.string(), opened.error().message);
  return OpenedNodeStore{std::move(*opened), std::move(warnings)};
}

}  // namespace berth::state
