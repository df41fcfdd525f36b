// What cuFFT leaves to its caller.

// Scales `count` complex values in place. `data` is aligned for float4.
extern "C" __global__ void fft_scale(float2* data, unsigned long long count, float factor) {
    unsigned long long pair = blockIdx.x * (unsigned long long)blockDim.x + threadIdx.x;
    if (2 * pair + 1 < count) {
        float4* pairs = reinterpret_cast<float4*>(data);
        float4 v = pairs[pair];
        pairs[pair] = make_float4(v.x * factor, v.y * factor, v.z * factor, v.w * factor);
    } else if (2 * pair < count) {
        float2 v = data[2 * pair];
        data[2 * pair] = make_float2(v.x * factor, v.y * factor);
    }
}
