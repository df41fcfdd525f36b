// One row of the layered LDPC decoder. A thread updates two checks, half a lifting size apart, in
// the two halves of a word. LLRs are whole numbers, which half precision adds exactly up to 2048.
#ifndef ARENAPHY_LDPC_ROW_CUH
#define ARENAPHY_LDPC_ROW_CUH

#include "half2.cuh"

constexpr unsigned TEAM_THREADS = 192;
constexpr unsigned BOTH = 0x00010001u;  // times a half's bits: that half twice
constexpr unsigned H2_SIGNS = 0x8000u * BOTH;
constexpr unsigned H2_1024 = 0x6400u * BOTH;  // adding it leaves a byte's value in the low bits
constexpr unsigned H2_MAGNITUDE_MAX = 0x5480u * BOTH;  // 72
// A magnitude's five lowest bits make way for its edge's number, so a minimum knows its source.
constexpr unsigned EDGE_BITS = 0x001fu * BOTH;
constexpr unsigned MAGNITUDE_BITS = 0x7fe0u * BOTH;
constexpr int SIGNS_IN_A_WORD = 10;

// All the messages that a thread's two checks last sent.
struct RowState {
    unsigned signs;       // edge k in bit 15 - k of each half; the least sure edge in EDGE_BITS
    unsigned magnitudes;  // for each check, a byte for the other edges and one for the least sure
    unsigned extra;       // a core row: the signs of edges 10 to 18; any other: its own parity
};

// A thread's way to its bits. In the top half of a word, bytes into a column; in the low bits, the
// rotation, 0 or 16, that puts the halves of a stored word in the order of the thread's checks.
struct Lane {
    unsigned offset;
    unsigned wrap;  // goes back by a column, which swaps the halves once more
    unsigned magnitude_bits;  // in a register, masking and numbering are one instruction
};

// An edge's `x` is its column, and `y` is thread 0's way. The result is an address and a rotation.
__device__ __forceinline__ uint2 locate(uint2 edge, Lane lane) {
    const unsigned straight = edge.y + lane.offset, way = min(straight, straight + lane.wrap);
    return make_uint2(edge.x + (way >> 16), way);
}

__device__ __forceinline__ unsigned read_bits(const char* posteriors, uint2 place) {
    const unsigned stored = *(const unsigned*)(posteriors + place.x);
    return __funnelshift_r(stored, stored, place.y);
}

// ln(1 + exp(-x)), as a share of its greatest value: a line that ends at 20 steps, 2.5 nats.
__device__ __forceinline__ unsigned correction(unsigned x) {
    return h2_fma_saturate(x, 0xaa66u * BOTH, 0x3c00u * BOTH);  // 1 - x / 20
}

// 1 where a whole number is negative, and 0 elsewhere. A comparison would take a busier unit.
__device__ __forceinline__ unsigned is_negative(unsigned x) { return h2_fma_saturate(x, 0xbc00u * BOTH, 0); }

// The magnitude of the LLR of the sum of two bits, given theirs.
__device__ __forceinline__ unsigned combine(unsigned lesser, unsigned greater) {
    const unsigned share =
        h2_sub(correction(h2_sub(greater, lesser)), correction(h2_add(greater, lesser)));
    return h2_fma(share, 0xc500u * BOTH, lesser);  // lesser - 5 share
}

// Fifteen sixteenths, an allowance for the bits beyond the three least sure; rounded, plus 1024.
__device__ __forceinline__ unsigned damp(unsigned magnitude) {
    return h2_fma(magnitude, 0x3b80u * BOTH, H2_1024);
}

// Between two rows. Teams meet here from different places in the code, which `bar.sync` forbids.
__device__ __forceinline__ void hand_over() {
    if (LDPC_TEAMS == 1) __syncthreads();
    else asm volatile("barrier.sync 1, %0;" ::"n"(LDPC_TEAMS * TEAM_THREADS) : "memory");
}

// `own` is the LLR of the parity that belongs to this row alone. The result has the sign bit of a
// check that surely still fails.
//
// With two teams, all threads call it. They work out where their bits are and what they last told
// them while the other team updates the row before, and then the `active` ones go on.
template <int DEGREE>
__device__ __forceinline__ unsigned update_row(char* posteriors, const uint2* edges, Lane lane,
                                               bool active, unsigned own, RowState& state) {
    unsigned to_others = __byte_perm(state.magnitudes, H2_1024, 0x5250);
    unsigned bonus = h2_sub(__byte_perm(state.magnitudes, H2_1024, 0x5351), to_others);
    to_others = h2_sub(to_others, H2_1024);
    unsigned least_edge = state.signs & EDGE_BITS;

    unsigned least = (own & MAGNITUDE_BITS) | EDGE_BITS;
    unsigned second = H2_MAGNITUDE_MAX | EDGE_BITS, third = second;
    unsigned ignored = second;
    h2_order(least, ignored);

    uint2 places[DEGREE];
    unsigned sent[DEGREE], extrinsics[DEGREE], signs[2] = {H2_1024, H2_1024}, parity = own;
    uint4 two_edges;
#pragma unroll
    for (int edge = 0; edge < DEGREE; ++edge) {
        if (edge % 2 == 0) two_edges = ((const uint4*)edges)[edge / 2];
        places[edge] = locate(edge % 2 == 0 ? make_uint2(two_edges.x, two_edges.y)
                                            : make_uint2(two_edges.z, two_edges.w), lane);
        const int word = edge / SIGNS_IN_A_WORD, shift = edge % SIGNS_IN_A_WORD;
        const unsigned sign = (word == 0 ? state.signs : state.extra) << shift & H2_SIGNS;
        sent[edge] = h2_fma(h2_equal(least_edge, edge * BOTH), bonus, to_others) ^ sign;
        // This keeps the compiler from putting the work off.
        if (LDPC_TEAMS > 1) asm volatile("" : "+r"(sent[edge]), "+r"(places[edge].y));
    }
    if (LDPC_TEAMS > 1) {
        hand_over();
        if (!active) return 0;
    }

#pragma unroll
    for (int edge = 0; edge < DEGREE; ++edge) {
        const int word = edge / SIGNS_IN_A_WORD, shift = edge % SIGNS_IN_A_WORD;
        const unsigned extrinsic = h2_sub(read_bits(posteriors, places[edge]), sent[edge]);
        extrinsics[edge] = extrinsic;
        parity ^= extrinsic;
        // Gathered in the mantissa of 1024, as the multipliers are idler than the logic units.
        signs[word] = h2_fma(is_negative(extrinsic), (0x6000u - 0x400u * shift) * BOTH, signs[word]);
        unsigned magnitude = (extrinsic & lane.magnitude_bits) | edge * BOTH;
        h2_order(least, magnitude);
        h2_order(second, magnitude);
        h2_order(third, magnitude);
    }

    least_edge = least & EDGE_BITS;
    least &= MAGNITUDE_BITS;
    unsigned without_least = combine(second & MAGNITUDE_BITS, third & MAGNITUDE_BITS);
    const unsigned to_least = damp(without_least);
    const unsigned unmoved = h2_sub(to_least, h2_add(least, H2_1024));
    h2_order(least, without_least);
    to_others = damp(combine(least, without_least));
    parity &= H2_SIGNS;
    const unsigned flip = (parity >> 15) * 0xffc0u;
    state.signs = ((signs[0] - H2_1024) * 64 ^ flip) | least_edge;
    state.magnitudes = __byte_perm(to_others, to_least, 0x6240);
    if (DEGREE > SIGNS_IN_A_WORD) state.extra = (signs[1] - H2_1024) * 64 ^ flip;
    bonus = h2_sub(to_least, to_others) ^ parity;
    to_others = h2_sub(to_others, H2_1024) ^ parity;

#pragma unroll
    for (int edge = 0; edge < DEGREE; ++edge) {
        const unsigned told = h2_fma(h2_equal(least_edge, edge * BOTH), bonus, to_others);
        const unsigned posterior = h2_add(extrinsics[edge], told ^ (extrinsics[edge] & H2_SIGNS));
        *(unsigned*)(posteriors + places[edge].x) =
            __funnelshift_r(posterior, posterior, places[edge].y);
    }
    return parity & unmoved;
}

#endif
