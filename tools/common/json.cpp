#include "tools/common/json.hpp"

#include "tools/common/terminal.hpp"

namespace berth::tools {

void print_json(const Json& json) {
  print(views::to_text(json, 2) + '\n');
}

}  // namespace berth::tools
