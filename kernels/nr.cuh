// What the kernels of the 5G receiver share. src/nr/{slot,segment,probes,centre,basis,records}.rs
// declare the same structures and explain their fields.
#ifndef ARENAPHY_NR_CUH
#define ARENAPHY_NR_CUH

#include "equalize.cuh"
#include "overlap.cuh"

// The limits that the receiver is planned for.
#ifndef ANTENNAS
#define ANTENNAS 4
#endif
#ifndef LAYERS
#define LAYERS 4
#endif
#ifndef USERS
#define USERS 2
#endif
#ifndef TILES
#define TILES 71
#endif
#ifndef SUBCARRIERS
#define SUBCARRIERS 3276
#endif

enum {
    SYMBOLS = 14,
    DMRS_SYMBOLS = 4,
    LAYERS_MAX = 8,
    TILE_SUBCARRIERS = 96,
    TILE_PILOTS = 48,
    TERMS = 3,
    MODES = 16,
    SIGNAL_MODES = 12,
    MARGIN = 8,
    SPAN = 128,
    PROBE_TAPS = 5,
    NEIGHBOURS = 6,
    CENTRE_TERMS = 3,
};
enum { PRECODED = 1, TRACKED = 2, NEURAL = 4 };
enum { GOLD, LISTED, ZADOFF_CHU };

#define PREFIX (144.0f / 2048.0f)
#define TAU 6.2831853f
#define ZERO make_float2(0.0f, 0.0f)

struct Sequence {
    int kind;
    unsigned seed, extra, start;
};

struct User {
    int first_subcarrier, subcarriers, layers, bits_per_symbol, llr_offset, deferred_offset;
    unsigned flags, symbols, dmrs_symbols, data_beside_dmrs;
    int dmrs_length, dmrs_pitch;
    float sounded_at;
    int elements_before[SYMBOLS + 1];
    Sequence sequences[DMRS_SYMBOLS];
};

struct Layer {
    int user, index, offset;
    float frequency_sign, time_sign;
};

struct Segment {
    int first_tile, tiles, first_subcarrier, subcarriers, window, basis, pitch, gap;
    int groups_without_data;
    unsigned symbols, data_symbols, changes;
    int dmrs_length, dmrs_count, dmrs_symbols[DMRS_SYMBOLS], terms, layer_count;
    float time_analysis[TERMS][DMRS_SYMBOLS];
    float time_synthesis[TERMS][SYMBOLS];
    Layer layers[LAYERS_MAX];

    // The pilots of one port on one symbol of a window.
    INLINE int pilots() const { return pitch == 4 ? window / 2 : window / 3; }
    // A pilot's subcarrier, from its group's first.
    INLINE int subcarrier(int pilot) const { return (pilot >> 1) * pitch + (pilot & 1) * gap; }
};

struct Probe {
    int symbol, first_subcarrier, pitch, len;
    float leak, taps[PROBE_TAPS][2];
};

struct Probes {
    int count;
    Probe list[32];
};

struct CentrePilots {
    int count, terms, lag, distances[NEIGHBOURS];
    float factors[NEIGHBOURS][2], shapes[CENTRE_TERMS][NEIGHBOURS + 1];
};

struct Slot {
    int user_count, segment_count, tile_count;
    unsigned symbols;
    float phases[SYMBOLS][2];
    int bodies[SYMBOLS];
    float slips[SYMBOLS];
    Probes probes;
    CentrePilots centre[SYMBOLS];
    User users[USERS];
    Segment segments[2 * USERS - 1];
    int tile_segments[TILES];
};

struct Basis {
    float analysis[TILE_PILOTS][MODES];
    float synthesis[SIGNAL_MODES][SPAN];
    float at_pilots[SIGNAL_MODES][TILE_PILOTS];
    float noise[MODES];
    int signal_modes, noise_modes, padding[14];
};

struct Offsets {
    float delay, cfo, residual_cfo;
};

struct Quality {
    float noise, signals[LAYERS_MAX];
};

struct Gains {
    float modes[TERMS][MODES];
    float signal, drift, fitted;
    int used_modes;
};

struct Noise {
    float variance;
    int is_whitened, hold, used_modes;
};

// The types of the buffers, by their outermost index.
typedef float2 GridSymbol[ANTENNAS][SUBCARRIERS];
typedef float2 TilePilots[LAYERS][DMRS_SYMBOLS][TILE_PILOTS];
typedef float2 TileModes[LAYERS][TERMS][ANTENNAS][MODES];
typedef float TilePowers[LAYERS][TERMS][MODES];
typedef float2 Whitener[ANTENNAS][ANTENNAS];

// Copies words with the whole block, and does not wait. These kernels are short, so their time goes
// on trips to memory that wait for one another; shared memory turns many trips into one.
INLINE void stage(void* to, const void* from, int bytes) {
    const int threads = blockDim.x * blockDim.y;
#pragma unroll 4
    for (int word = threadIdx.y * blockDim.x + threadIdx.x; word < bytes / 4; word += threads) {
        static_cast<int*>(to)[word] = static_cast<const int*>(from)[word];
    }
}

INLINE const Segment& staged(const Segment& segment) {
    __shared__ Segment copy;
    stage(&copy, &segment, sizeof copy);
    __syncthreads();
    return copy;
}

// The segment of this block's tile; negative if the slot has fewer tiles.
INLINE int own_segment(const Slot* slot) {
    const int count = slot->tile_count, index = slot->tile_segments[blockIdx.x];
    return index | (count - 1 - (int)blockIdx.x) >> 31;
}

// The tile of this block. Every thread must make it.
struct Tile {
    const Segment& segment;
    int start, skipped;

    INLINE Tile(const Slot* slot, int segment_index)
        : segment(staged(slot->segments[segment_index])) {
        const int own_start = TILE_SUBCARRIERS * ((int)blockIdx.x - segment.first_tile);
        const int in_segment = min(own_start, segment.subcarriers - segment.window);
        start = segment.first_subcarrier + in_segment;
        skipped = own_start - in_segment;
    }
};

// exp(2 pi j turns) from the special function unit: good to 1e-6.
INLINE float2 quick_phasor(float turns) {
    const float angle = TAU * (turns - rintf(turns));
    return make_float2(__cosf(angle), __sinf(angle));
}

// What undoes a user's offsets on one element. Subcarriers count from its group's first in the
// window.
INLINE float2 undo_offsets(Offsets offsets, int subcarrier, int symbol) {
    return quick_phasor(offsets.delay * subcarrier - offsets.cfo * symbol);
}

// value / divisor, or 0 where there is nothing to divide by.
INLINE float ratio(float value, float divisor) {
    return divisor > 1e-37f ? __fdividef(value, divisor) : 0.0f;
}

INLINE float turns_of(float2 value) { return atan2f(value.y, value.x) * (1.0f / TAU); }

#endif
