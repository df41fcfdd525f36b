// From the grid and each tile's modes to LLRs: the channel, the filter and the symbols stay in
// registers. src/nr/cpu/detect.rs is the same algorithm.
//
//   BLOCK_SYMBOLS    the symbols that one block takes
//   HAS_SECOND_PASS  whether any user's symbols may wait for a second pass
//   SEARCH           as in ops/search.cuh, or 0 for a linear detector
//   ONLY_SEARCHES    whether an earlier launch has dealt with the tiles that have one layer
#include "nr/nr.cuh"
#include "nr/llr.cuh"

// A search needs so much shared memory that a block takes only a third of a tile.
#if SEARCH
#undef SEARCH_THREADS
#define SEARCH_THREADS 32
#define SEARCH_MIXED 1
#include "ops/search.cuh"
enum { THREADS = SEARCH_THREADS, SEARCHES = true };
#else
enum { THREADS = TILE_SUBCARRIERS, SEARCHES = false };
#endif

INLINE int own_subcarrier() { return SEARCHES ? blockIdx.z * THREADS + threadIdx.x : threadIdx.x; }

// What a block keeps at hand of one layer and its user.
struct Stream {
    Offsets offsets;
    float sounded_at;
    int offset, layers, bits, llr_offset;
    // Negative unless its symbols wait for the second pass.
    int second_pass_offset;
    // The window's first resource block among the user's.
    int first_prb;
    // For each symbol, the index of the layer's first modulation symbol; negative if it has none.
    int firsts[SYMBOLS];

    INLINE float2 undo(int symbol) const {
        return undo_offsets(offsets, own_subcarrier() - offset, symbol);
    }

    // The same, with the part of the frequency offset that only the data has shown.
    INLINE float2 undo_tracked(int symbol) const {
        return undo(symbol) * quick_phasor(-offsets.residual_cfo * (symbol - sounded_at));
    }
};

struct __align__(16) Shared {
    // The modes at one moment.
    float2 modes[LAYERS][SIGNAL_MODES][ANTENNAS];
    float synthesis[SIGNAL_MODES][SPAN];
    Whitener whitener;
    Stream streams[LAYERS];
};

struct Outputs {
    signed char* llrs;
    float2* symbols;
    float* precisions;
};

template <int N>
struct Detection {
    // The antennas whose channel fits in registers. If that is not all, it is rebuilt each symbol.
    enum {
        HELD = ANTENNAS * N <= 32 ? ANTENNAS
        : N > 4                   ? 2
                                  : 4,
        ROUNDS = (ANTENNAS + HELD - 1) / HELD
    };

    const Shared& shared;
    const Noise noise;
    const int layers;
    float2 channel[HELD][N];
    Gram<N> gram;
    Filter<N> filter;

    INLINE void build_channel(int first_antenna) {
        EACH(layer, N) {
            EACH(a, HELD) channel[a][layer] = ZERO;
            if (layer >= layers) continue;
            const int position = MARGIN + own_subcarrier() - shared.streams[layer].offset;
#pragma unroll 2
            for (int mode = 0; mode < noise.used_modes; mode++) {
                const float value = shared.synthesis[mode][position];
                EACH(a, HELD) {
                    if (ANTENNAS % HELD != 0 && first_antenna + a >= ANTENNAS) continue;
                    channel[a][layer] += shared.modes[layer][mode][first_antenna + a] * value;
                }
            }
        }
    }

    INLINE void update_filter() {
        gram.clear();
#pragma unroll 1
        for (int round = 0; round < ROUNDS; round++) {
            build_channel(round * HELD);
            EACH(a, HELD) gram.add(channel[a]);
        }
        filter = gram.filter(DETECTOR, noise.variance);
    }

    INLINE void match(float2 (&received)[ANTENNAS], float2 (&matched)[N]) {
        if (noise.is_whitened) {
            EACH(from_last, ANTENNAS) {
                const int i = ANTENNAS - 1 - from_last;
                received[i] = received[i] * shared.whitener[i][i].x;
                EACH(j, ANTENNAS)
                    if (j < i)
                        received[i] = mul_add(shared.whitener[i][j], received[j], received[i]);
            }
        }
        EACH(layer, N) matched[layer] = ZERO;
        EACH(round, ROUNDS) {
            if (ROUNDS > 1) build_channel(round * HELD);
            EACH(a, HELD)
                if (round * HELD + a < ANTENNAS)
                    add_matched(matched, channel[a], received[round * HELD + a]);
        }
    }

#if SEARCH
    // The users' offsets go into the channel, since a search gives no symbols to take them out of.
    INLINE void search(Search<N>& found, float2 (&matched)[N], int symbol) const {
        Gram<N> turned = gram;
        unsigned bits = 0;
        float2 undo[N];
        EACH(i, N) {
            undo[i] = i < layers ? shared.streams[i].undo_tracked(symbol) : ZERO;
            // Spare streams have the fewest bits, which keeps them last in a tree.
            bits |= (i < layers ? (unsigned)shared.streams[i].bits : 2u) << 4 * i;
            matched[i] = matched[i] * undo[i];
            EACH(j, N)
                if (j < i) turned.lower[i][j] = mul_conj(gram.lower[i][j] * undo[i], undo[j]);
        }
        found.run(turned, matched, noise.variance, layers, bits);
    }
#endif
};

// Sums the polynomials in time, midway between two symbols. A layer that is silent then gets no
// channel.
INLINE void evaluate_modes(Shared& shared, const Segment& segment, const TileModes& modes,
                           int first, int last) {
    __syncthreads();
    float values[TERMS];
    EACH(term, TERMS)
        values[term] = 0.5f * (segment.time_synthesis[term][(first + last) / 2] +
                               segment.time_synthesis[term][(first + last + 1) / 2]);
    for (int item = threadIdx.x; item < segment.layer_count * ANTENNAS * SIGNAL_MODES;
         item += THREADS) {
        const int mode = item % SIGNAL_MODES, antenna = item / SIGNAL_MODES % ANTENNAS,
                  layer = item / SIGNAL_MODES / ANTENNAS;
        float2 sum = ZERO;
        EACH(term, TERMS) sum += modes[layer][term][antenna][mode] * values[term];
        shared.modes[layer][mode][antenna] = shared.streams[layer].firsts[first] < 0 ? ZERO : sum;
    }
    __syncthreads();
}

template <int N>
INLINE void detect_tile(Shared& shared, const Tile& tile, const User& any_user, Noise noise,
                        const TileModes& modes, const GridSymbol* grid, Outputs outputs) {
    const Segment& segment = tile.segment;
    const int subcarrier = own_subcarrier(), prb = subcarrier / 12;
    const bool is_own = subcarrier >= tile.skipped && subcarrier < segment.window;
    const unsigned beside_dmrs = any_user.data_beside_dmrs, own_bit = 1 << subcarrier % 12;
    const unsigned data_symbols = segment.data_symbols, dmrs_symbols = any_user.dmrs_symbols,
                   changes = segment.changes;
    // A wide search needs every register, so the Gram matrix is not kept from symbol to symbol.
    enum { KEEPS_FILTER = !SEARCHES || N <= 4 };
    Detection<N> detection{shared, noise, segment.layer_count};
    const int end = min((int)(blockIdx.y + 1) * BLOCK_SYMBOLS, (int)SYMBOLS);
    for (int symbol = blockIdx.y * BLOCK_SYMBOLS, last = -1; symbol < end; symbol++) {
        if (!(data_symbols >> symbol & 1)) continue;
        const bool is_dmrs = dmrs_symbols >> symbol & 1,
                   has_data = is_own && (!is_dmrs || beside_dmrs & own_bit);
        float2 received[ANTENNAS], matched[N], symbols[N];
        EACH(a, ANTENNAS) received[a] = has_data ? grid[symbol][a][tile.start + subcarrier] : ZERO;
        if (symbol > last) {
            const int unchanged = __ffs((changes | 1 << end) >> (symbol + 1));
            last = symbol + min(noise.hold, unchanged) - 1;
            evaluate_modes(shared, segment, modes, symbol, last);
            if (KEEPS_FILTER && is_own) detection.update_filter();
        }
        if (!has_data) continue;
        if (!KEEPS_FILTER) detection.update_filter();
        detection.match(received, matched);
        detection.filter.apply(matched, symbols);
#if SEARCH
        Search<N> found;
        // A constant, so that the filter takes no registers beside a search.
        const bool searches = N > 1;
        if (searches) detection.search(found, matched, symbol);
#endif
        const int per_prb = is_dmrs ? __popc(beside_dmrs) : 12;
        const int in_prb = is_dmrs ? __popc(beside_dmrs & (own_bit - 1)) : subcarrier % 12;
        EACH(layer, N) {
            if (layer >= detection.layers) continue;
            const Stream& stream = shared.streams[layer];
            if (stream.firsts[symbol] < 0) continue;
            const int index = stream.firsts[symbol] +
                              ((stream.first_prb + prb) * per_prb + in_prb) * stream.layers;
#if SEARCH
            if (searches) {
                float values[8];
                EACH(bit, 8)
                    values[bit] = bit < stream.bits ? found.llr(layer, bit) * LLR_UNIT : 0.0f;
                store_values(stream.bits, outputs.llrs + stream.llr_offset, index, values);
                continue;
            }
#endif
            const float2 value = symbols[layer] * stream.undo(symbol);
            const float precision = detection.filter.precision[layer];
            if (HAS_SECOND_PASS && stream.second_pass_offset >= 0) {
                outputs.symbols[stream.second_pass_offset + index] = value;
                outputs.precisions[stream.second_pass_offset + index] = precision;
            } else {
                store_llrs(stream.bits, outputs.llrs + stream.llr_offset, index, value, precision);
            }
        }
    }
}

// A block for each tile and run of symbols, and a thread for each subcarrier.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    nr_detect(const Slot* __restrict__ slot, const Basis* __restrict__ bases,
              const Offsets* offsets, const GridSymbol* grid, const TileModes* all_modes,
              const Noise* noises, const Whitener* whiteners, signed char* __restrict__ llrs
#if HAS_SECOND_PASS
              ,
              float2* __restrict__ symbols, float* __restrict__ precisions
#endif
    ) {
    __shared__ Shared shared;
    // The decoder is not admitted early: its blocks would pair up on the first free multiprocessors.
    const int segment_index = own_segment(slot);
    if (segment_index < 0) return await_earlier_kernels();
    const Tile tile(slot, segment_index);
    const Segment& segment = tile.segment;
    if (ONLY_SEARCHES && segment.layer_count == 1) return await_earlier_kernels();
    const Basis& basis = bases[segment.basis];
    stage(shared.synthesis, basis.synthesis, basis.signal_modes * SPAN * sizeof(float));
    for (int item = threadIdx.x; item < segment.layer_count * 16; item += THREADS) {
        const Layer& layer = segment.layers[item / 16];
        const User& user = slot->users[layer.user];
        Stream& stream = shared.streams[item / 16];
        const int symbol = item % 16;
        if (symbol < SYMBOLS) {
            stream.firsts[symbol] = user.symbols >> symbol & 1
                                        ? user.elements_before[symbol] * user.layers + layer.index
                                        : -1;
        } else if (symbol == SYMBOLS) {
            stream.offset = layer.offset, stream.layers = user.layers,
            stream.bits = user.bits_per_symbol;
            stream.llr_offset = user.llr_offset,
            stream.second_pass_offset = user.flags ? user.second_pass_offset : -1;
            stream.sounded_at = user.sounded_at;
            stream.first_prb = (tile.start - user.first_subcarrier) / 12;
        }
    }
    await_earlier_kernels();
    const Noise noise = noises[blockIdx.x];
    if (threadIdx.x < segment.layer_count) {
        shared.streams[threadIdx.x].offsets = offsets[segment.layers[threadIdx.x].user];
    }
    for (int item = threadIdx.x; noise.is_whitened && item < ANTENNAS * ANTENNAS; item += THREADS) {
        shared.whitener[item / ANTENNAS][item % ANTENNAS] =
            whiteners[blockIdx.x][item / ANTENNAS][item % ANTENNAS];
    }
#if HAS_SECOND_PASS
    const Outputs outputs{llrs, symbols, precisions};
#else
    const Outputs outputs{llrs, nullptr, nullptr};
#endif
#define DETECT_TILE(N)                                                                            \
    detect_tile<((N) < LAYERS ? (N) : LAYERS)>(shared, tile, slot->users[segment.layers[0].user], \
                                               noise, all_modes[blockIdx.x], grid, outputs)
    if (LAYERS > 1 && !ONLY_SEARCHES && segment.layer_count == 1) DETECT_TILE(1);
    else if (SEARCHES) DETECT_TILE(LAYERS);
    else if (LAYERS > 2 && segment.layer_count == 2) DETECT_TILE(2);
    else if (LAYERS > 4 && segment.layer_count <= 4) DETECT_TILE(4);
    else DETECT_TILE(LAYERS);
}
