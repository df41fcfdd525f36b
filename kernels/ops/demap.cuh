// Demapping one symbol of the constellations of TS 38.211. A positive LLR means bit 0.
#ifndef ARENAPHY_DEMAP_CUH
#define ARENAPHY_DEMAP_CUH

#include "complex.cuh"

// The levels on each axis are the odd multiples of this.
INLINE float constellation_unit(int bits) {
    return bits <= 2 ? 0.70710678f : bits == 4 ? 0.31622776f : bits == 6 ? 0.15430335f : 0.0766965f;
}

// The max-log LLRs of the BITS bits on one axis whose levels are +-1, +-3 and so on; gain is
// 4 unit^2 / noise. Each bit is the sign of the position after one more fold about the middle of
// the positive levels.
template <int BITS>
INLINE void axis_llrs(float position, float gain, float* llrs) {
#pragma unroll
    for (int bit = 0; bit < BITS; bit++) {
        const int positive_levels = 1 << (BITS - 1 - bit);
        const float distance = fabsf(position);
        float margin = distance;
        if (positive_levels == 2) {
            margin = fmaxf(distance, fmaf(distance, 2.0f, -2.0f));
        } else if (positive_levels > 2) {
            const float level = fminf(floorf(0.5f * distance), positive_levels - 1.0f);
            margin = (level + 1.0f) * (distance - level);
        }
        llrs[bit] = gain * copysignf(margin, position);
        position = positive_levels - distance;
    }
}

// The BITS max-log LLRs of a symbol, first bit first; precision is 1 / noise.
template <int BITS>
INLINE void max_log(float2 symbol, float precision, float* llrs) {
    const float unit = constellation_unit(BITS);
    const float2 position = symbol * (1.0f / unit);
    const float gain = 4.0f * unit * unit * precision;
    if (BITS == 1) llrs[0] = (position.x + position.y) * gain;
    float re[4], im[4];
    axis_llrs<BITS / 2>(position.x, gain, re);
    axis_llrs<BITS / 2>(position.y, gain, im);
#pragma unroll
    for (int bit = 0; bit < BITS / 2; bit++) {
        llrs[2 * bit] = re[bit];
        llrs[2 * bit + 1] = im[bit];
    }
}

// The same for a constellation chosen at run time. LLRs past the last bit are 0.
INLINE void max_log(int bits, float2 symbol, float precision, float (&llrs)[8]) {
#pragma unroll
    for (int bit = 0; bit < 8; bit++) llrs[bit] = 0.0f;
    if (bits == 8) max_log<8>(symbol, precision, llrs);
    else if (bits == 6) max_log<6>(symbol, precision, llrs);
    else if (bits == 4) max_log<4>(symbol, precision, llrs);
    else if (bits == 2) max_log<2>(symbol, precision, llrs);
    else max_log<1>(symbol, precision, llrs);
}

INLINE float nearest_level(int bits, float part) {
    const float unit = constellation_unit(bits);
    const float outermost = (1 << (bits / 2 - 1)) - 1;
    const float index = fminf(floorf(fabsf(part) * (0.5f / unit)), outermost);
    return copysignf(fmaf(index, 2.0f * unit, unit), part);
}

// The constellation point nearest to a symbol.
INLINE float2 nearest(int bits, float2 symbol) {
    if (bits == 1) {
        const float level = nearest_level(2, symbol.x + symbol.y);
        return make_float2(level, level);
    }
    return make_float2(nearest_level(bits, symbol.x), nearest_level(bits, symbol.y));
}

#endif
