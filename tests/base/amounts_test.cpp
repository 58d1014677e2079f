#include "base/amounts.hpp"

#include "base/text.hpp"
#include "base/unicode.hpp"
#include "core/model/ids.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

using namespace core;
using namespace std::chrono_literals;

TEST(Sizes, EverySpellingOfFourGibibytesIsOneSize) {
  for (const char* text : {"4G", "4g", "4Gi", "4GB", "4 GiB", "4096M", " 4.0gb ", "4194304k"}) {
    EXPECT_EQ(must(parse_size(text)), 4'294'967'296) << text;
  }
  EXPECT_EQ(must(parse_size("1.5G")), 1'610'612'736);
  EXPECT_EQ(must(parse_size("512b")), 512);
}

TEST(Sizes, OnlyZeroGoesWithoutAUnit) {
  EXPECT_EQ(error_of(parse_size("4096")), "4096 has no unit; write it as 4096M, 4096G or the like");
  EXPECT_THAT(error_of(parse_size("0.5")), HasSubstr("has no unit"));
  EXPECT_EQ(must(parse_size("0")), 0);
}

TEST(Sizes, RubbishAndOverflowAreRefused) {
  for (const char* text : {"", "G", "-1G", "4X", "4 G B", "1,5G", "1e3M", "4Gig"}) {
    EXPECT_THAT(error_of(parse_size(text)), HasSubstr("is not a size")) << text;
  }
  EXPECT_EQ(must(parse_size("4P")), kMaxBytes);
  for (const char* text : {"4.001P", "16384P", "18446744073709551617K"}) {
    EXPECT_THAT(error_of(parse_size(text)), HasSubstr("above the limit of 4P")) << text;
  }
  EXPECT_THAT(error_of(parse_size("0.0001K")), HasSubstr("less than a byte"));
}

TEST(Sizes, AreShownRoundedDown) {
  EXPECT_EQ(format_size(0), "0B");
  EXPECT_EQ(format_size(1'610'612'736), "1.5G");
  EXPECT_EQ(format_size(4'294'967'295), "3.99G");
}

TEST(Shares, AreExactTenThousandths) {
  const std::map<std::string, std::int64_t> cases{
      {"0.1", 1000}, {"0.29", 2900},        {".25", 2500}, {"0.0001", 1},
      {"1", 10'000}, {"2.0000000", 20'000}, {"0", 0},      {"0.570000", 5700}};
  for (const auto& [text, value] : cases) {
    const Amount amount = must(parse_device_amount(text));
    EXPECT_EQ(amount.value, value) << text;
    EXPECT_FALSE(amount.rounded) << text;
  }
}

TEST(Shares, FurtherDecimalsAreRoundedDownAndFlagged) {
  const Amount third = must(parse_device_amount("0.33339"));
  EXPECT_EQ(third.value, 3333);
  EXPECT_TRUE(third.rounded);
  EXPECT_EQ(must(parse_device_amount("0.999999999999999999999999")).value, 9999);
}

TEST(Shares, RefusalsNameTheCause) {
  EXPECT_THAT(error_of(parse_device_amount("1.25")),
              AllOf(HasSubstr("above 1 only whole numbers"), HasSubstr("ask for 1 or 2")));
  EXPECT_THAT(error_of(parse_device_amount("1.00001")), HasSubstr("only whole numbers"));
  EXPECT_EQ(error_of(parse_device_amount("0.0000001")),
            "0.0000001 is below the smallest share, 0.0001");
  EXPECT_THAT(error_of(parse_device_amount("0,5")), HasSubstr("has a comma"));
  EXPECT_THAT(error_of(parse_device_amount("18446744073709551617")), HasSubstr("above the limit"));
  for (const char* text : {"", ".", "-1", "1e-1", "nan", "50%", "1 2", "0x1"}) {
    EXPECT_THAT(error_of(parse_device_amount(text)), HasSubstr("is not an amount")) << text;
  }
}

TEST(Shares, EveryOneSurvivesFormatting) {
  for (std::int64_t share = 0; share <= kWhole; ++share) {
    ASSERT_EQ(must(parse_device_amount(format_amount(share))).value, share);
  }
  EXPECT_EQ(format_amount(2500), "0.25");
  EXPECT_EQ(format_amount(100 * kWhole), "100");
}

TEST(Cpus, MayBeFractionalAboveOneButNotTiny) {
  EXPECT_EQ(must(parse_cpu("2.5")).value, 25'000);
  EXPECT_EQ(error_of(parse_cpu("0.009")), "0.009 is below the smallest amount of CPU, 0.01");
}

TEST(Durations, EverySpellingOfNinetyMinutesIsOneDuration) {
  for (const char* text : {"90m", "1.5h", "1h30m", "1H 30M", "01:30:00", "5400 seconds"}) {
    EXPECT_EQ(must(parse_duration(text)), 90min) << text;
  }
  EXPECT_EQ(must(parse_duration("250ms")), 250ms);
  EXPECT_EQ(must(parse_duration("0")), 0ms);
}

TEST(Durations, AmbiguityAndOverflowAreRefused) {
  EXPECT_EQ(error_of(parse_duration("90")), "90 has no unit; write it as 90s, 90m or 90h");
  for (const char* text : {"", "1:30", "1h30", "-5s", "h", "5 weeks", "::"}) {
    EXPECT_THAT(error_of(parse_duration(text)), HasSubstr("is not a duration")) << text;
  }
  for (const char* text : {"3650d1ms", "99999999999999999999d"}) {
    EXPECT_THAT(error_of(parse_duration(text)), HasSubstr("above the limit of 3650d")) << text;
  }
  EXPECT_THAT(error_of(parse_duration("0.0001s")), HasSubstr("less than a millisecond"));
}

TEST(Durations, SurviveFormatting) {
  EXPECT_EQ(format_duration(25h + 1s + 5ms), "1d1h1s5ms");
  std::mt19937_64 random = seeded(1);
  for (int i = 0; i < 2000; ++i) {
    const Duration duration(static_cast<std::int64_t>(random() % kMaxDuration.count()) >> (i % 40));
    ASSERT_EQ(must(parse_duration(format_duration(duration))), duration);
  }
}

TEST(Ranges, IncludeBothEnds) {
  EXPECT_EQ(must(parse_index_range("0-499")).count, 500U);
  EXPECT_EQ(must(parse_index_range("7 - 7")).first, 7U);
  EXPECT_EQ(must(parse_index_range("7-7")).count, 1U);
  EXPECT_EQ(error_of(parse_index_range("5-4")), "the range 5-4 ends before it begins");
  for (const char* text : {"", "5", "-5", "5-", "1-2-3", "0-9:2", "0-2147483648"}) {
    EXPECT_THAT(error_of(parse_index_range(text)), HasSubstr("is not a range")) << text;
  }
}

TEST(Counts, StopAtTheirLimit) {
  EXPECT_EQ(must(parse_count("100", 100)), 100U);
  EXPECT_EQ(error_of(parse_count("101", 100)), "101 is above the limit of 100");
  EXPECT_THAT(error_of(parse_count("18446744073709551616", 100)), HasSubstr("above the limit"));
  EXPECT_EQ(error_of(parse_count("1.0", 100)), "'1.0' is not a whole number");
}

TEST(ContainerIds, HaveExactlyOneSpelling) {
  const ContainerId id{JobId{12}, {1, 499}, 3};
  EXPECT_EQ(to_string(id), "12.1.499.3");
  EXPECT_EQ(must(parse_container_id("12.1.499.3")), id);
  EXPECT_EQ(id_of(to_ref(id)), id);
  for (const char* text : {"", "1.0.0", "1.0.0.1.", "01.0.0.1", "1-0-0-1", "1.0.4294967296.1"}) {
    EXPECT_FALSE(parse_container_id(text).has_value()) << text;
  }
}

TEST(Text, ControlCharactersAreEscapedAndLettersKept) {
  EXPECT_EQ(printable("a\nb\x1b[2J\x7f"), "a\\nb\\x1b[2J\\x7f");
  EXPECT_EQ(printable("\xc2\x9b größe"), "\\u009b größe");
}

TEST(Text, WhatIsNotUtf8IsShownByteByByte) {
  EXPECT_EQ(printable("a\x9b"), R"(a\x9b)");
  EXPECT_EQ(printable("\xc0\x9b"), R"(\xc0\x9b)") << "an overlong ESC";
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)") << "a surrogate";
  EXPECT_EQ(printable("\xe5\xad学\xe5"), R"(\xe5\xad学\xe5)") << "characters that are cut short";
}

TEST(Text, WhatReordersOrBreaksALineIsEscaped) {
  EXPECT_EQ(printable("\u061c\u200e\u202e\u202c\u2066\u2069\u2028 שלום"),
            R"(\u061c\u200e\u202e\u202c\u2066\u2069\u2028 שלום)");
  EXPECT_EQ(escape_unicode("{\n\"\x7f\u0085\"}"), "{\n\"\\u007f\\u0085\"}");
}

TEST(Text, IsMeasuredAndCutInColumns) {
  EXPECT_EQ(width_of("a学e\u0301"), 4U);
  EXPECT_EQ(first_columns("a学e\u0301x", 2), "a");
  EXPECT_EQ(first_columns("a学e\u0301x", 4), "a学e\u0301");
}

TEST(Text, PlainNamesAreSafeInPathsAndLists) {
  EXPECT_TRUE(is_plain_name("0000:3b:00.0"));
  EXPECT_TRUE(is_plain_name(std::string(128, 'a')));
  EXPECT_FALSE(is_plain_name(std::string(129, 'a')));
  for (const char* text : {"", "..", "-a", "a/b", "a,b", "a b", "é"}) {
    EXPECT_FALSE(is_plain_name(text)) << text;
  }
}

TEST(Text, NearestIgnoresCase) {
  const std::vector<std::string> keys{"cpu", "gpu", "memory"};
  EXPECT_EQ(nearest("GPUS", keys), "gpu");
  EXPECT_EQ(nearest("memroy", keys), "memory");
  EXPECT_EQ(nearest("gpu", {}), "");
}

}  // namespace
}  // namespace berth::test
