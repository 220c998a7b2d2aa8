// A C++17 program uses softly.hpp with the shared library alone.
#include <softly/softly.hpp>

#include <cstdio>
#include <vector>

int main() try {
  const std::vector<float> logits{1, 1, 5, 5};
  std::vector<float> result(4);
  softly::Options options;
  options.axis = 1;
  softly::softmax(softly::view(logits.data(), {2, 2}), softly::view(result.data(), {2, 2}), options,
                  softly::Cpu{});
  return result == std::vector<float>(4, 0.5F) ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
