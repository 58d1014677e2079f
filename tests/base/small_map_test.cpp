#include "base/small_map.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace berth::core {
namespace {

// With few names and with many, since the two are searched differently.
TEST(SmallMap, HoldsWhatAStandardMapHolds) {
  for (const unsigned names : {3U, 6U, 40U}) {
    std::mt19937 random(names);
    SmallMap<int> map;
    std::map<std::string, int> expected;
    for (int step = 0; step < 500; ++step) {
      const auto drawn = random() % names;
      const std::string name = drawn == 0 ? "" : std::to_string(drawn);
      ASSERT_EQ(map.contains(name), expected.contains(name));
      if (random() % 3 == 0) {
        map.erase(name);
        expected.erase(name);
      } else {
        map[name] += step;
        expected[name] += step;
        ASSERT_EQ(map.at(name), expected[name]);
      }
      const std::vector<SmallMap<int>::value_type> in_order(expected.begin(), expected.end());
      ASSERT_THAT(map, testing::ElementsAreArray(in_order));
    }
  }
}

}  // namespace
}  // namespace berth::core
