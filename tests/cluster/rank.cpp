// A stand-in for a training program. It reads the same variables, and really connects.
//
//   rank sum       PyTorch's wiring: each rank sends its number to rank 0, and all print the sum
//   rank cluster   TensorFlow's: all but the chief serve for ever, and the chief asks each who it
//   is

#include <arpa/inet.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <thread>
#include <vector>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Listens at HOST:PORT, or connects to it as soon as something does.
FILE* open_socket(const std::string& address, bool listens) {
  const auto colon = address.rfind(':');
  sockaddr_in place{.sin_family = AF_INET, .sin_port = htons(std::stoi(address.substr(colon + 1)))};
  ::inet_pton(AF_INET, address.substr(0, colon).c_str(), &place.sin_addr);
  const auto* generic = reinterpret_cast<const sockaddr*>(&place);
  while (true) {
    const int fd = ::socket(AF_INET, SOCK_STREAM, 0);
    if (listens && (::bind(fd, generic, sizeof place) != 0 || ::listen(fd, SOMAXCONN) != 0)) {
      std::perror(address.c_str());
      std::_Exit(EXIT_FAILURE);
    }
    if (listens || ::connect(fd, generic, sizeof place) == 0) return ::fdopen(fd, "r");
    ::close(fd);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

FILE* accept_on(FILE* listener) {
  return ::fdopen(::accept(::fileno(listener), nullptr, nullptr), "r");
}

std::string read_line(FILE* peer) {
  std::string line;
  for (int c = std::fgetc(peer); c != EOF && c != '\n'; c = std::fgetc(peer))
    line += static_cast<char>(c);
  return line;
}

void write_line(FILE* peer, const std::string& line) {
  ::dprintf(::fileno(peer), "%s\n", line.c_str());
}

void sum_ranks() {
  const std::string rank = variable("RANK");
  FILE* master = open_socket(variable("MASTER_ADDR") + ':' + variable("MASTER_PORT"), rank == "0");
  int sum = 0;
  if (rank == "0") {
    std::vector<FILE*> peers(std::stoul(variable("WORLD_SIZE")) - 1);
    for (FILE*& peer : peers) sum += std::stoi(read_line(peer = accept_on(master)));
    for (FILE* peer : peers) write_line(peer, std::to_string(sum));
  } else {
    write_line(master, rank);
    sum = std::stoi(read_line(master));
  }
  std::printf("rank %s has %d\n", rank.c_str(), sum);
}

void meet_cluster() {
  const auto config = nlohmann::json::parse(variable("TF_CONFIG"));
  const std::string role = config["task"]["type"];
  const int index = config["task"]["index"];
  FILE* own = open_socket(config["cluster"][role][index], true);
  if (role != "chief") {
    while (true) write_line(accept_on(own), role + ' ' + std::to_string(index));
  }
  for (const auto& [name, addresses] : config["cluster"].items()) {
    for (const auto& address : addresses) {
      if (name != "chief") std::printf("met %s\n", read_line(open_socket(address, false)).c_str());
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  argc > 1 && std::string(argv[1]) == "sum" ? sum_ranks() : meet_cluster();
}
