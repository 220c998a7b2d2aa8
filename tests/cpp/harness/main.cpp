// Runs the tests, and tells CTest when none of them could run.
#include <gtest/gtest.h>

#include "harness/system.hpp"

int main(int argc, char** argv) {
  constexpr int kAllSkipped = 77;
  softly::test::keep_freed_memory();
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  return status == 0 && tests.successful_test_count() == 0 && tests.skipped_test_count() > 0 ? kAllSkipped
                                                                                             : status;
}
