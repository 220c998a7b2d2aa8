// Runs the tests, and tells CTest when none of them could run.
#include <gtest/gtest.h>
#include <malloc.h>

#include <climits>

int main(int argc, char** argv) {
  constexpr int kAllSkipped = 77;
  // Freed memory is kept: faulting in fresh pages for each case would take longer than checking it.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT_MAX);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  return status == 0 && tests.successful_test_count() == 0 && tests.skipped_test_count() > 0 ? kAllSkipped
                                                                                             : status;
}
