// Philox4x32-10, the counter-based generator of Salmon, Moraes, Dror and Shaw (2011).
#pragma once

#include <softly/detail/host_device.hpp>

#include <cstdint>

namespace softly::detail {

struct PhiloxWords {
  uint32_t word[4];
};

/// The low half of `key` is its first word.
SOFTLY_INLINE PhiloxWords philox(PhiloxWords counter, uint64_t key) {
  auto low_key = static_cast<uint32_t>(key);
  auto high_key = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter.word[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter.word[2];
    counter = {
        {static_cast<uint32_t>(second >> 32) ^ counter.word[1] ^ low_key, static_cast<uint32_t>(second),
         static_cast<uint32_t>(first >> 32) ^ counter.word[3] ^ high_key, static_cast<uint32_t>(first)}};
    low_key += 0x9E3779B9;
    high_key += 0xBB67AE85;
  }
  return counter;
}

/// A draw's uniform number u in [0, 1), times 2^64. `row` counts the rows that share the seed; its high word
/// is 0 in any batch that has fewer than 2^32.
SOFTLY_INLINE uint64_t random_bits(uint64_t seed, uint64_t step, uint64_t row) {
  const PhiloxWords random = philox({{static_cast<uint32_t>(step), static_cast<uint32_t>(step >> 32),
                                      static_cast<uint32_t>(row), static_cast<uint32_t>(row >> 32)}},
                                    seed);
  return uint64_t{random.word[0]} << 32 | random.word[1];
}

}  // namespace softly::detail
