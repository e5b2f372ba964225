#include "base/sha256_pair.hpp"

#include "base/sha256.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#include <cstdint>

#include "base/base64.hpp"
#endif

namespace pinfold::base {

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics): no portable type has the SHA instructions.
namespace {

constexpr std::size_t kBlockBytes = 64;

/// FIPS 180-4 defines its constants as the first 32 bits of the fractions of roots of the first primes.
template <std::size_t kCount>
consteval std::array<std::uint32_t, kCount> root_fractions(unsigned degree) {
  std::array<std::uint32_t, kCount> fractions{};
  std::size_t found = 0;
  for (unsigned number = 2; found < kCount; ++number) {
    unsigned divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor != number) continue;
    std::uint64_t root = 0;
    for (std::uint64_t bit = 1ULL << 35; bit != 0; bit >>= 1) {
      __uint128_t power = 1;
      for (unsigned factor = 0; factor < degree; ++factor) power *= root | bit;
      if (power <= __uint128_t{number} << (32 * degree)) root |= bit;
    }
    fractions.at(found++) = static_cast<std::uint32_t>(root);
  }
  return fractions;
}

constexpr auto kInitialWords = root_fractions<8>(2);
constexpr auto kRoundConstants = root_fractions<64>(3);

/// One text's eight working words, from the highest lane down, as the instructions take them.
struct HashState {
  __m128i abef;
  __m128i cdgh;
};

/// Sixteen words of the message schedule, oldest first.
struct Schedule {
  __m128i first;
  __m128i second;
  __m128i third;
  __m128i fourth;
};

bool has_sha_instructions() {
  std::array<unsigned, 4> registers{};
  auto& [eax, ebx, ecx, edx] = registers;
  return ::__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_SHA) != 0;
}

__m128i load_words(const void* from) { return _mm_loadu_si128(static_cast<const __m128i*>(from)); }

[[gnu::target("sha,ssse3"), gnu::always_inline]] inline Schedule schedule_of(const char* block) {
  const __m128i big_endian = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
  return {_mm_shuffle_epi8(load_words(block), big_endian),
          _mm_shuffle_epi8(load_words(block + 16), big_endian),
          _mm_shuffle_epi8(load_words(block + 32), big_endian),
          _mm_shuffle_epi8(load_words(block + 48), big_endian)};
}

[[gnu::target("sha,ssse3"), gnu::always_inline]] inline void four_rounds(HashState& state, Schedule& words,
                                                                         std::size_t round) {
  constexpr int kUpperHalf = 0x0E;
  const __m128i input = _mm_add_epi32(words.first, load_words(&kRoundConstants[round]));
  // Two rounds make the old ABEF the new CDGH, so the members swap their meanings and then swap back.
  state.cdgh = _mm_sha256rnds2_epu32(state.cdgh, state.abef, input);
  state.abef = _mm_sha256rnds2_epu32(state.abef, state.cdgh, _mm_shuffle_epi32(input, kUpperHalf));
  const __m128i partial = _mm_add_epi32(_mm_sha256msg1_epu32(words.first, words.second),
                                        _mm_alignr_epi8(words.fourth, words.third, 4));
  words = {words.second, words.third, words.fourth, _mm_sha256msg2_epu32(partial, words.fourth)};
}

HashState sum_of(const HashState& one, const HashState& other) {
  return {_mm_add_epi32(one.abef, other.abef), _mm_add_epi32(one.cdgh, other.cdgh)};
}

[[gnu::target("sha,ssse3")]] void add_blocks(std::array<HashState, 2>& states, std::string_view first,
                                             std::string_view second) {
  for (std::size_t offset = 0; offset < first.size(); offset += kBlockBytes) {
    auto [one, other] = states;
    Schedule first_words = schedule_of(first.data() + offset);
    Schedule second_words = schedule_of(second.data() + offset);
#pragma GCC unroll 16
    for (std::size_t round = 0; round < kRoundConstants.size(); round += 4) {
      four_rounds(one, first_words, round);
      four_rounds(other, second_words, round);
    }
    states = {sum_of(states[0], one), sum_of(states[1], other)};
  }
}

void append_big_endian(std::string& text, std::uint64_t number, unsigned bytes) {
  while (bytes-- > 0) text.push_back(static_cast<char>(number >> (8 * bytes)));
}

std::string digest_of(const HashState& state) {
  std::array<std::uint32_t, 8> words{};
  _mm_storeu_si128(reinterpret_cast<__m128i*>(words.data()), state.abef);
  _mm_storeu_si128(reinterpret_cast<__m128i*>(&words[4]), state.cdgh);
  const auto [f, e, b, a, h, g, d, c] = words;
  std::string digest;
  for (const std::uint32_t word : {a, b, c, d, e, f, g, h}) append_big_endian(digest, word, sizeof word);
  return to_hex(digest);
}

std::array<std::string, 2> hash_interleaved(std::string_view first, std::string_view second) {
  const auto [a, b, c, d, e, f, g, h] = kInitialWords;
  const HashState initial{load_words(std::array{f, e, b, a}.data()),
                          load_words(std::array{h, g, d, c}.data())};
  std::array states{initial, initial};
  add_blocks(states, first, second);
  // After whole blocks, the padding is a block of its own: a one bit, zeros, and the text's size in bits.
  std::string padding = "\x80";
  padding.resize(kBlockBytes - sizeof(std::uint64_t));
  append_big_endian(padding, first.size() * 8, sizeof(std::uint64_t));
  add_blocks(states, padding, padding);
  return {digest_of(states[0]), digest_of(states[1])};
}

}  // namespace
// NOLINTEND(portability-simd-intrinsics)
#endif

std::array<std::string, 2> sha256_of_pair(std::string_view first, std::string_view second) {
#ifdef __x86_64__
  static const bool kHasInstructions = has_sha_instructions();
  if (kHasInstructions && first.size() == second.size() && first.size() % kBlockBytes == 0)
    return hash_interleaved(first, second);
#endif
  return {sha256_of(first), sha256_of(second)};
}

}  // namespace pinfold::base
