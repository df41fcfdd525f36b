// The CRCs of TS 38.212 5.1, worked out by a whole block of threads.
#ifndef ARENAPHY_CRC_CUH
#define ARENAPHY_CRC_CUH

// The 8-byte words of the longest message; a block needs as many threads.
constexpr unsigned CRC_WORDS = 132;
// As `Crc` in src/ops/crc numbers them.
constexpr unsigned CRC_24A = 0, CRC_24B = 1;

// This thread's term of the remainder of `bytes`, in the top bits of a word: the remainder of one
// word, counted from the end, moved on by the host's factor for the words that follow it.
__device__ __forceinline__ unsigned crc_term(unsigned crc, const unsigned* factors,
                                             const unsigned char* bytes, int length) {
    const unsigned polynomial = crc == CRC_24A ? 0x864cfb00u : crc == CRC_24B ? 0x80006300u
                                                                              : 0x10210000u;
    const int first = length - 8 * (int)(threadIdx.x + 1);
    const unsigned factor = first > -8 ? factors[crc * CRC_WORDS + threadIdx.x] : 0;
    const auto shifted = [=](unsigned value) { return value << 1 ^ ((int)value >> 31 & polynomial); };
    unsigned remainder = 0, term = 0;
#pragma unroll
    for (int step = 0; step < 8; ++step) {
        const unsigned byte = bytes[max(first + step, 0)];
        remainder ^= first + step < 0 ? 0 : byte << 24;
#pragma unroll
        for (int bit = 0; bit < 8; ++bit) remainder = shifted(remainder);
    }
#pragma unroll
    for (int bit = 23; bit >= 0; --bit) term = shifted(term) ^ (factor >> bit & 1 ? remainder : 0);
    return term;
}

// The sum of every thread's terms. `sums` is shared, with an entry for each warp.
__device__ __forceinline__ uint2 crc_sum(uint2 terms, uint2* sums) {
    for (int distance = 16; distance > 0; distance /= 2) {
        terms.x ^= __shfl_xor_sync(~0u, terms.x, distance);
        terms.y ^= __shfl_xor_sync(~0u, terms.y, distance);
    }
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = terms;
    __syncthreads();
    uint2 total = make_uint2(0, 0);
    for (unsigned warp = 0; warp < (CRC_WORDS + 31) / 32; ++warp) {
        total.x ^= sums[warp].x;
        total.y ^= sums[warp].y;
    }
    return total;
}

#endif
