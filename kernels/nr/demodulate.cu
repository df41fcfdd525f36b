// Stored samples to the resource grid: conversion, prefix removal, FFT and carrier phase in one.
//
// IN_REGISTERS says whether BlockFft has this size; the block then has its number of threads.
#include "block_fft.cuh"
#include "ops/convert.cuh"
#include "nr/fft.cuh"

// An FFT too long for shared memory is shared by two blocks, which take the even and the odd bins.
enum { PARTS = FFT_SIZE > 4096 ? 2 : 1, PART_SIZE = FFT_SIZE / PARTS };

struct LoadWindow {
    const void* raw;
    int body;

    // The window opens early. Taking its first samples last spares a phase ramp.
    INLINE float2 sample(int index) const {
        if (index >= FFT_SIZE - WINDOW_ADVANCE) index -= FFT_SIZE;
        return load_sample<FORMAT>(raw, (unsigned)((body + index) * ANTENNAS + blockIdx.x));
    }

    INLINE float2 operator()(int index) const {
        if (PARTS == 1) return sample(index);
        const float2 early = sample(index), late = sample(index + PART_SIZE);
        return blockIdx.z == 0 ? early + late : (early - late) * quick_phasor(index * (-1.0f / FFT_SIZE));
    }
};

INLINE float2 phase_of(const Slot* slot, int symbol) {
    return make_float2(slot->phases[symbol][0], slot->phases[symbol][1]);
}

// What takes out of a bin the delay that a drifting clock gives its symbol.
INLINE float2 undo_slip(int bin, float slip) {
    return quick_phasor(slip * (bin < FFT_SIZE / 2 ? bin : bin - FFT_SIZE));
}

// Puts a bin in its subcarrier, if it is one.
INLINE void store_bin(float2* row, int bin, float2 value) {
    const int k = bin + SUBCARRIERS / 2 - (bin < FFT_SIZE / 2 ? 0 : FFT_SIZE);
    if (k >= 0 && k < SUBCARRIERS) row[k] = value;
}

#if IN_REGISTERS

// A block for each antenna and symbol.
extern "C" __global__ void __launch_bounds__(256)
nr_demodulate(const Slot* __restrict__ slot, const void* __restrict__ raw, GridSymbol* __restrict__ grid) {
    typedef BlockFft<FFT_SIZE> Fft;
    __shared__ float2 room[Fft::room_len];
    admit_next_kernel();
    const int symbol = blockIdx.y;
    const LoadWindow window{raw, slot->bodies[symbol]};
    const float2 factor = phase_of(slot, symbol) * rsqrtf(FFT_SIZE);
    const float slip = slot->slips[symbol];
    if (!(slot->symbols >> symbol & 1)) return;
    float2 values[Fft::held];
    EACH(i, Fft::held) values[i] = window.sample(threadIdx.x + i * Fft::threads);
    Fft::forward(values, threadIdx.x, room);
    if (slip != 0.0f) {
        EACH(i, Fft::held) values[i] = values[i] * undo_slip(threadIdx.x + i * Fft::threads, slip);
    }
    EACH(i, Fft::held) store_bin(grid[symbol][blockIdx.x], threadIdx.x + i * Fft::threads, values[i] * factor);
}

#else

// A block for each antenna, symbol and part.
extern "C" __global__ void __launch_bounds__(256)
nr_demodulate(const Slot* __restrict__ slot, const void* __restrict__ raw, GridSymbol* __restrict__ grid) {
    __shared__ float2 data[PADDED(PART_SIZE)];
    admit_next_kernel();
    const int symbol = blockIdx.y;
    if (!(slot->symbols >> symbol & 1)) return;
    FixedFft<PART_SIZE>::run(data, LoadWindow{raw, slot->bodies[symbol]});
    const float2 factor = phase_of(slot, symbol) * rsqrtf(FFT_SIZE);
    const float slip = slot->slips[symbol];
    // Half the subcarriers is an even number, so a subcarrier has the parity of its bin.
    for (int k = threadIdx.x * PARTS + blockIdx.z; k < SUBCARRIERS; k += blockDim.x * PARTS) {
        const unsigned bin = k - SUBCARRIERS / 2 + (k < SUBCARRIERS / 2 ? FFT_SIZE : 0);
        const unsigned place = FixedFft<PART_SIZE>::place(bin / PARTS);
        grid[symbol][blockIdx.x][k] = data[PADDED(place)] * (slip != 0.0f ? factor * undo_slip(bin, slip) : factor);
    }
}

#endif

// Before and after cuFFT, where that is chosen: a block for each antenna and symbol.
extern "C" __global__ void __launch_bounds__(256)
nr_load_windows(const Slot* __restrict__ slot, const void* __restrict__ raw, float2 (*windows)[ANTENNAS][FFT_SIZE]) {
    const LoadWindow window{raw, slot->bodies[blockIdx.y]};
    const bool wanted = slot->symbols >> blockIdx.y & 1;
#pragma unroll 8
    for (int at = threadIdx.x; at < FFT_SIZE; at += 256) {
        windows[blockIdx.y][blockIdx.x][at] = wanted ? window.sample(at) : ZERO;
    }
}

extern "C" __global__ void __launch_bounds__(256)
nr_store_bins(const Slot* __restrict__ slot, const float2 (*__restrict__ spectra)[ANTENNAS][FFT_SIZE],
              GridSymbol* __restrict__ grid) {
    const float2 factor = phase_of(slot, blockIdx.y) * rsqrtf(FFT_SIZE);
    const float slip = slot->slips[blockIdx.y];
#pragma unroll 8
    for (int bin = threadIdx.x; bin < FFT_SIZE; bin += 256) {
        const float2 turned = slip != 0.0f ? factor * undo_slip(bin, slip) : factor;
        store_bin(grid[blockIdx.y][blockIdx.x], bin, spectra[blockIdx.y][blockIdx.x][bin] * turned);
    }
}

// For input that is a grid already: a thread for each stored value of each symbol.
extern "C" __global__ void __launch_bounds__(256)
nr_unpack_grid(const Slot* __restrict__ slot, const void* __restrict__ raw, GridSymbol* __restrict__ grid) {
    admit_next_kernel();
    const unsigned symbol = blockIdx.y, index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= ANTENNAS * SUBCARRIERS || !(slot->symbols >> symbol & 1)) return;
    const float2 value = load_sample<FORMAT>(raw, symbol * ANTENNAS * SUBCARRIERS + index);
    grid[symbol][index % ANTENNAS][index / ANTENNAS] = value * phase_of(slot, symbol);
}
