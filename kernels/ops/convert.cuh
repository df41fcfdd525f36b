// Reading one stored sample. FORMAT is `SampleFormat as u32`.
#pragma once

enum { FORMAT_CF32, FORMAT_CI16, FORMAT_CI8, FORMAT_CU8 };

// Squares of anything larger would overflow once summed.
#define SAMPLE_MAX 1e12f

// A value that is NaN, infinite or absurdly large reads as zero, so that it spoils nothing else.
template <int KIND>
__device__ __forceinline__ float2 load_sample(const void* __restrict__ raw, size_t index) {
    if (KIND == FORMAT_CF32) {
        float2 v = static_cast<const float2*>(raw)[index];
        return make_float2(fabsf(v.x) <= SAMPLE_MAX ? v.x : 0.0f, fabsf(v.y) <= SAMPLE_MAX ? v.y : 0.0f);
    } else if (KIND == FORMAT_CI16) {
        short2 v = static_cast<const short2*>(raw)[index];
        return make_float2(v.x * (1.0f / 32768), v.y * (1.0f / 32768));
    } else if (KIND == FORMAT_CI8) {
        char2 v = static_cast<const char2*>(raw)[index];
        return make_float2(v.x * (1.0f / 128), v.y * (1.0f / 128));
    } else {
        uchar2 v = static_cast<const uchar2*>(raw)[index];
        return make_float2((v.x - 127.5f) * (1.0f / 127.5f), (v.y - 127.5f) * (1.0f / 127.5f));
    }
}
