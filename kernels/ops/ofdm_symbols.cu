// OFDM modulation and demodulation, between a grid [symbols, used] and samples.
//
// With FUSED, each direction is one kernel. Without it, cuFFT runs between two kernels.
#include "block_fft.cuh"
#include "records.cuh"

// One symbol's place in the grid and among the samples.
struct Symbol {
    size_t grid, body;
    unsigned prefix;
    float scale;
    const int* slots;  // for each bin, its place in a row of the grid, or -1

    // bodies holds where in a frame each symbol starts, after its prefix.
    INLINE Symbol(size_t symbol, const Shape& shape, const unsigned* bodies, const int* slots)
        : grid(symbol * shape.used), scale(shape.scale), slots(slots) {
        const unsigned within = (unsigned)symbol % shape.frame_symbols;
        body = (size_t)((unsigned)symbol / shape.frame_symbols) * shape.frame_samples + bodies[within];
        prefix = bodies[within] - (within ? bodies[within - 1] + POINTS : 0);
    }

    template <bool MODULATE>
    INLINE float2 load(const float2* from, unsigned at) const {
        if (!MODULATE) return from[body + at];
        return slots[at] < 0 ? make_float2(0.0f, 0.0f) : from[grid + slots[at]];
    }

    template <bool MODULATE>
    INLINE void store(float2* to, unsigned at, float2 value) const {
        if (MODULATE) {
            to[body + at] = value * scale;
            if (at + prefix >= POINTS) to[body + at - POINTS] = value * scale;
        } else if (slots[at] >= 0) {
            to[grid + slots[at]] = value * scale;
        }
    }
};

#define PARAMETERS                                                                           \
    const float2 *__restrict__ from, float2 *__restrict__ to,                                \
        const unsigned *__restrict__ bodies, const int *__restrict__ slots, const Shape shape

#if FUSED

typedef BlockFft<POINTS> Fft;
#define SYMBOLS_A_BLOCK (Fft::threads < 128 ? 128 / Fft::threads : 1)

template <bool MODULATE>
INLINE void transform(PARAMETERS) {
    __shared__ float2 rooms[SYMBOLS_A_BLOCK][Fft::room_len];
    const unsigned wanted = blockIdx.x * SYMBOLS_A_BLOCK + threadIdx.y;
    const Symbol symbol(min(wanted, shape.symbols - 1), shape, bodies, slots);
    float2 values[Fft::held];
    EACH(i, Fft::held) values[i] = symbol.load<MODULATE>(from, threadIdx.x + i * Fft::threads);
    if (MODULATE) Fft::inverse(values, threadIdx.x, rooms[threadIdx.y]);
    else Fft::forward(values, threadIdx.x, rooms[threadIdx.y]);
    if (wanted >= shape.symbols) return;
    EACH(i, Fft::held) symbol.store<MODULATE>(to, threadIdx.x + i * Fft::threads, values[i]);
}

extern "C" __global__ void modulate(PARAMETERS) { transform<true>(from, to, bodies, slots, shape); }
extern "C" __global__ void demodulate(PARAMETERS) { transform<false>(from, to, bodies, slots, shape); }

#else

// One thread a point, into (LOAD) or out of the rows [symbols, POINTS] that cuFFT transforms.
template <bool MODULATE, bool LOAD>
INLINE void move(PARAMETERS) {
    const unsigned point = blockIdx.x * blockDim.x + threadIdx.x;
    if (point / POINTS >= shape.symbols) return;
    const Symbol symbol(point / POINTS, shape, bodies, slots);
    if (LOAD) to[point] = symbol.load<MODULATE>(from, point % POINTS);
    else symbol.store<MODULATE>(to, point % POINTS, from[point]);
}

extern "C" __global__ void load_bins(PARAMETERS) { move<true, true>(from, to, bodies, slots, shape); }
extern "C" __global__ void store_samples(PARAMETERS) { move<true, false>(from, to, bodies, slots, shape); }
extern "C" __global__ void load_samples(PARAMETERS) { move<false, true>(from, to, bodies, slots, shape); }
extern "C" __global__ void store_bins(PARAMETERS) { move<false, false>(from, to, bodies, slots, shape); }

#endif
