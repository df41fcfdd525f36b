// Into and out of a neural network in the 5G receiver. src/nr/neural describes the tensors.
#include "nr.cuh"

#ifndef LLR_SCALE
#define LLR_SCALE 4.0f
#endif

enum { GRANT_SYMBOLS = 12, SOUNDINGS = 3, DATA_SYMBOLS = 9 };

struct ModelGrant {
    int is_active, first_subcarrier, first_symbol, llr_offset;
    int dmrs_symbols[SOUNDINGS], data_symbols[DATA_SYMBOLS];
};

INLINE signed char quantised(float llr) { return max(-127, min(127, __float2int_rn(llr * LLR_SCALE))); }

// A thread has one element of the model's grid.
extern "C" __global__ void nr_neural_gather(const ModelGrant* __restrict__ job, int width,
                                            const float2* __restrict__ pilots,
                                            const GridSymbol* __restrict__ grid, float* real,
                                            float* imaginary, float* channel_real,
                                            float* channel_imaginary, float* positions) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    const int antenna = at % ANTENNAS, symbol = at / ANTENNAS % GRANT_SYMBOLS;
    const int k = at / (ANTENNAS * GRANT_SYMBOLS);
    if (k >= width) return;
    if (at < SOUNDINGS) positions[at] = job->dmrs_symbols[at];
    const float2 value = job->is_active ? grid[job->first_symbol + symbol][antenna][job->first_subcarrier + k] : ZERO;
    real[at] = value.x;
    imaginary[at] = value.y;
    EACH(sounding, SOUNDINGS) if (job->dmrs_symbols[sounding] == symbol && k % 2 == 0) {
        const int pilot = (sounding * width + k) / 2;
        const float2 channel = value * pilots[pilot];
        channel_real[pilot * ANTENNAS + antenna] = channel.x;
        channel_imaginary[pilot * ANTENNAS + antenna] = channel.y;
    }
}

// A thread has one LLR.
extern "C" __global__ void nr_neural_scatter(const ModelGrant* __restrict__ job, int width, int bits,
                                             const float* __restrict__ output, signed char* llrs) {
    const int at = blockIdx.x * blockDim.x + threadIdx.x;
    const int bit = at % bits, k = at / bits % width, row = at / bits / width;
    if (!job->is_active || row >= DATA_SYMBOLS) return;
    llrs[job->llr_offset + at] = quantised(output[(bit * width + k) * GRANT_SYMBOLS + job->data_symbols[row]]);
}

// Calls `visit` with this thread's share of the symbols of OFDM symbol blockIdx.x and user blockIdx.y.
template <class Visit>
INLINE void for_each_symbol(const Slot* slot, Visit visit) {
    if ((int)blockIdx.y >= slot->user_count) return;
    const User& user = slot->users[blockIdx.y];
    if (!(user.flags & NEURAL)) return;
    const int first = user.elements_before[blockIdx.x] * user.layers + blockIdx.z * blockDim.x + threadIdx.x;
    const int end = user.elements_before[blockIdx.x + 1] * user.layers;
    for (int index = first; index < end; index += gridDim.z * blockDim.x) visit(user, index);
}

extern "C" __global__ void nr_demapper_gather(const Slot* __restrict__ slot, const Offsets* __restrict__ offsets,
                                              const float2* __restrict__ symbols, float2* input, float limit,
                                              float scale) {
    for_each_symbol(slot, [&](const User& user, int index) {
        const float cfo = offsets[blockIdx.y].residual_cfo;
        const int at = user.deferred_offset + index;
        const float2 value = symbols[at] * quick_phasor(-cfo * (blockIdx.x - user.sounded_at));
        input[at] = scale * make_float2(fminf(fmaxf(value.x, -limit), limit), fminf(fmaxf(value.y, -limit), limit));
    });
}

extern "C" __global__ void nr_demapper_scatter(const Slot* __restrict__ slot, const float* __restrict__ output,
                                               int columns, signed char* llrs) {
    for_each_symbol(slot, [&](const User& user, int index) {
        const float* row = output + (user.deferred_offset + index) * columns;
        for (int bit = 0; bit < user.bits_per_symbol; bit++)
            llrs[user.llr_offset + index * user.bits_per_symbol + bit] = quantised(row[bit]);
    });
}
