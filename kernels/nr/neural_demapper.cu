// Into and out of a neural demapper. src/nr/neural describes the tensors.
#include "nr/neural.cuh"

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
        const int at = user.second_pass_offset + index;
        const float2 value = symbols[at] * quick_phasor(-cfo * (blockIdx.x - user.sounded_at));
        input[at] = scale * make_float2(fminf(fmaxf(value.x, -limit), limit), fminf(fmaxf(value.y, -limit), limit));
    });
}

extern "C" __global__ void nr_demapper_scatter(const Slot* __restrict__ slot, const float* __restrict__ output,
                                               int columns, signed char* llrs) {
    for_each_symbol(slot, [&](const User& user, int index) {
        const float* row = output + (user.second_pass_offset + index) * columns;
        for (int bit = 0; bit < user.bits_per_symbol; bit++)
            llrs[user.llr_offset + index * user.bits_per_symbol + bit] = quantised(row[bit]);
    });
}
