// Lists the queues, which takes the protocol's own messages.

#include <berth/client.hpp>
#include <berth/protocol.hpp>
#include <iostream>

int main() {
  berth::Client client;
  const auto list = client.protocol().list_queues();
  if (!list) {
    std::cerr << list.error().message << '\n';
    return 1;
  }
  for (const berth::pb::QueueView& queue : list->queues())
    std::cout << queue.name() << " has " << queue.jobs() << " jobs\n";
}
