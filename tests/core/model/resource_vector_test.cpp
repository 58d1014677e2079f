#include "core/model/resource_vector.hpp"

#include <gtest/gtest.h>

#include "base/amounts.hpp"

namespace berth::core {
namespace {

/// Requests, assignments and nodes have these fields in common.
template <class Message>
Message with_two_cpus_and_a_licence() {
  Message message;
  message.set_cpu(2 * kWhole);
  message.add_counted()->set_name("licence");
  message.mutable_counted(0)->set_amount(1);
  return message;
}

TEST(ResourceVectors, RequestsAssignmentsAndNodesAreSummedByKind) {
  auto request = with_two_cpus_and_a_licence<pb::Resources>();
  request.add_devices()->set_kind("gpu");
  request.mutable_devices(0)->set_amount(2 * kWhole);
  auto assignment = with_two_cpus_and_a_licence<pb::Assignment>();
  auto node = with_two_cpus_and_a_licence<pb::NodeStatus>();
  for (int i = 0; i < 2; ++i) {
    assignment.add_devices()->set_kind("gpu");
    assignment.mutable_devices(i)->set_share(kWhole);
    node.add_devices()->set_kind("gpu");
  }
  const ResourceVector expected{{"cpu", 2 * kWhole}, {"gpu", 2 * kWhole}, {"licence", 1}};
  EXPECT_EQ(ResourceVector::of(request), expected);
  EXPECT_EQ(ResourceVector::of(assignment), expected);
  EXPECT_EQ(ResourceVector::of(node), expected);
}

TEST(ResourceVectors, AnAmountOfZeroIsNeverListed) {
  const ResourceVector one{{"cpu", 3}, {"gpu", 1}, {"fpga", 0}};
  EXPECT_FALSE(one.contains("fpga"));
  EXPECT_EQ(one["fpga"], 0);
  ResourceVector rest = one - ResourceVector{{"gpu", 1}, {"memory", 5}};
  EXPECT_EQ(rest, (ResourceVector{{"cpu", 3}, {"memory", -5}}));
  rest.set("cpu", 0);
  rest.raise_to("memory", 0);
  rest.raise_to("gpu", -1);
  EXPECT_TRUE(rest.empty());
}

TEST(ResourceVectors, OneCanBeAddedToItselfAndTakenFromItself) {
  const ResourceVector one{{"cpu", 3}, {"gpu", 1}};
  ResourceVector sum = one;
  sum.add(sum, 1);
  EXPECT_EQ(sum, one + one);
  sum.add(sum, -1);
  EXPECT_TRUE(sum.empty());
}

TEST(ResourceVectors, HugeMultiplesDoNotOverflow) {
  ResourceVector sum;
  for (int i = 0; i < 10; ++i) sum.add({{"memory", std::int64_t{1} << 50}}, 1'000'000);
  EXPECT_EQ(sum["memory"], ResourceVector::kMost);
}

TEST(ResourceVectors, OnlyWhatIsAboveZeroBecomesAnAssignment) {
  ResourceVector sum{{"cpu", 3 * kWhole}, {"memory", 64}, {"ports", 2}};
  auto taken = with_two_cpus_and_a_licence<pb::Assignment>();
  taken.add_devices()->set_kind("gpu");
  taken.mutable_devices(0)->set_share(kWhole);
  sum.add_without_devices(taken, -1);
  EXPECT_EQ(sum["licence"], -1);
  EXPECT_FALSE(sum.contains("gpu"));
  EXPECT_EQ(ResourceVector::of(positive_part_of(sum)),
            (ResourceVector{{"cpu", kWhole}, {"memory", 64}, {"ports", 2}}));
}

}  // namespace
}  // namespace berth::core
