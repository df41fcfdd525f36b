// The polyphase fold in front of a channeliser's FFT, with a thread for each output.

extern "C" __global__ void fold(const float2* __restrict__ samples, const float2* __restrict__ taps,
                                float2* __restrict__ folded, unsigned count, unsigned channels,
                                unsigned hop, unsigned len) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, step = at / channels, branch = at % channels;
    if (at >= count) return;
    samples += step * hop;
    float2 sum = make_float2(0.0f, 0.0f);
#pragma unroll 4
    for (unsigned k = branch; k < len; k += channels) {
        sum = make_float2(fmaf(samples[k].x, taps[k].x, sum.x), fmaf(samples[k].y, taps[k].x, sum.y));
    }
    // The mixers' phases count from the start of the stream, not of the window.
    folded[step * channels + (branch + (step + 1) * hop) % channels] = sum;
}
