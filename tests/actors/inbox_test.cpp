#include "actors/scheduler/inbox.hpp"

#include <gmock/gmock.h>

namespace berth::test {
namespace {

using actors::Inbox;
using core::ConnectionId;

TEST(Inbox, UrgentRequestsGoFirstAndTheRestKeepTheirOrderInBoundedEvents) {
  Inbox inbox;
  for (std::size_t i = 0; i <= Inbox::kMaxMessages; ++i) inbox.add({ConnectionId{1}}, false);
  inbox.add_end_of(ConnectionId{1});
  inbox.add({ConnectionId{2}}, true);
  inbox.add({ConnectionId{2}}, false);

  EXPECT_EQ(inbox.take_urgent().size(), 1U);
  std::vector<std::size_t> sizes;  // 0 for the end of a connection.
  while (!inbox.empty()) {
    const Inbox::Event event = inbox.take_other();
    const auto* messages = std::get_if<Inbox::Messages>(&event);
    sizes.push_back(messages == nullptr ? 0 : messages->size());
  }
  EXPECT_THAT(sizes, testing::ElementsAre(Inbox::kMaxMessages, 1, 0, 1));
}

}  // namespace
}  // namespace berth::test
