// Demapping one symbol to saturated 8-bit LLRs.
#ifndef ARENAPHY_NR_LLR_CUH
#define ARENAPHY_NR_LLR_CUH

#include "ops/demap.cuh"

// LLRs are handed over in this unit, so that one saturating add clamps them.
#define LLR_UNIT (LLR_SCALE / 254.0f)

// Writes the LLRs of a user's symbol number index.
INLINE void store_values(int bits, signed char* llrs, int index, const float (&values)[8]) {
    // Adding 1.5 * 2^23 rounds into the lowest byte.
    unsigned bytes[8], pairs[4];
    EACH(bit, 8) {
        const float clamped = __saturatef(values[bit] + 0.5f);
        bytes[bit] = __float_as_uint(fmaf(clamped, 254.0f, 12582912.0f - 127.0f));
    }
    EACH(pair, 4) pairs[pair] = __byte_perm(bytes[2 * pair], bytes[2 * pair + 1], 0x40);
    const unsigned low = __byte_perm(pairs[0], pairs[1], 0x5410);
    const unsigned high = __byte_perm(pairs[2], pairs[3], 0x5410);
    if (bits == 8) {
        reinterpret_cast<uint2*>(llrs)[index] = make_uint2(low, high);
    } else if (bits == 4) {
        reinterpret_cast<unsigned*>(llrs)[index] = low;
    } else if (bits == 1) {
        llrs[index] = low;
    } else {
        unsigned short* halves = reinterpret_cast<unsigned short*>(llrs) + index * (bits / 2);
        EACH(pair, 3)
            if (pair < bits / 2) halves[pair] = pairs[pair];
    }
}

template <int BITS>
INLINE void store_llrs(signed char* llrs, int index, float2 symbol, float precision) {
    float values[8] = {};
    max_log<BITS>(symbol, precision * LLR_UNIT, values);
    store_values(BITS, llrs, index, values);
}

// The same for a QAM constellation that is chosen at run time.
INLINE void store_llrs(int bits, signed char* llrs, int index, float2 symbol, float precision) {
    if (bits == 8) store_llrs<8>(llrs, index, symbol, precision);
    else if (bits == 6) store_llrs<6>(llrs, index, symbol, precision);
    else if (bits == 4) store_llrs<4>(llrs, index, symbol, precision);
    else store_llrs<2>(llrs, index, symbol, precision);
}

#endif
