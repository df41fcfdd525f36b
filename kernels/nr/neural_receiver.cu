// Into and out of a neural receiver. src/nr/neural describes the tensors.
#include "nr/neural.cuh"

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
