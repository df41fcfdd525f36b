// Philox4x32-10, with the counters of src/sim/random.rs.
#ifndef ARENAPHY_PHILOX_CUH
#define ARENAPHY_PHILOX_CUH

#include "complex.cuh"
#include "records.cuh"

enum Purpose { FOR_FADING, FOR_ANGLES, FOR_COUPLING, FOR_TRAVEL, FOR_NOISE, FOR_PAYLOAD };

INLINE float uniform(unsigned word) { return (word >> 8) * (1.0f / (1 << 24)); }

INLINE Draw later(const Draw& draw, unsigned draws) { return Draw{draw.seed, draw.index + draws}; }

INLINE uint4 random_words(const Draw& draw, Purpose purpose, unsigned long long at) {
    uint4 state = make_uint4(at, (unsigned)(at >> 32) | purpose << 24, draw.index, draw.index >> 32);
    unsigned low = draw.seed, high = draw.seed >> 32;
    EACH(round, 10) {
        state = make_uint4(__umulhi(state.z, 0xcd9e8d57u) ^ state.y ^ low, state.z * 0xcd9e8d57u,
                           __umulhi(state.x, 0xd2511f53u) ^ state.w ^ high, state.x * 0xd2511f53u);
        low += 0x9e3779b9u;
        high += 0xbb67ae85u;
    }
    return state;
}

// Circular, with unit variance.
INLINE float2 gaussian(const Draw& draw, Purpose purpose, unsigned long long at) {
    const uint4 four = random_words(draw, purpose, at / 2);
    const unsigned size = at % 2 ? four.z : four.x, angle = at % 2 ? four.w : four.y;
    const float share = ((size >> 1) + 0.5f) * (1.0f / (1u << 31));
    return phasor(uniform(angle)) * sqrtf(fabsf(logf(share)));
}

#endif
