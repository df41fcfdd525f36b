// Demapping one symbol to saturated 8-bit LLRs.
#ifndef ARENAPHY_NR_LLR_CUH
#define ARENAPHY_NR_LLR_CUH

#include "demap.cuh"

#ifndef LLR_SCALE
#define LLR_SCALE 4.0f
#endif

template <int BITS>
INLINE void store_llrs(unsigned char* llrs, int index, float2 symbol, float precision) {
    float values[8] = {};
    max_log<BITS>(symbol, precision * (LLR_SCALE / 254.0f), values);
    // Saturating is free, and adding 1.5 * 2^23 rounds into the lowest byte.
    unsigned bytes[8];
    EACH(bit, 8) bytes[bit] = __float_as_uint(fmaf(__saturatef(values[bit] + 0.5f), 254.0f, 12582912.0f - 127.0f));
    unsigned pairs[4];
    EACH(pair, 4) pairs[pair] = __byte_perm(bytes[2 * pair], bytes[2 * pair + 1], 0x40);
    const unsigned low = __byte_perm(pairs[0], pairs[1], 0x5410), high = __byte_perm(pairs[2], pairs[3], 0x5410);
    if (BITS == 8) reinterpret_cast<uint2*>(llrs)[index] = make_uint2(low, high);
    else if (BITS == 4) reinterpret_cast<unsigned*>(llrs)[index] = low;
    else if (BITS == 1) llrs[index] = low;
    else EACH(pair, BITS / 2) reinterpret_cast<unsigned short*>(llrs)[index * (BITS / 2) + pair] = pairs[pair];
}

// Writes the LLRs of one QAM symbol of a user's.
INLINE void store_llrs(int bits, unsigned char* llrs, int index, float2 symbol, float precision) {
    if (bits == 8) store_llrs<8>(llrs, index, symbol, precision);
    else if (bits == 6) store_llrs<6>(llrs, index, symbol, precision);
    else if (bits == 4) store_llrs<4>(llrs, index, symbol, precision);
    else store_llrs<2>(llrs, index, symbol, precision);
}

#endif
