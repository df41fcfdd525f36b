// Reading eight channels under a convolution's window.
//
// WINDOW is the arguments of `Window`. GATHER is statements that call `gather` for the source that
// has `channel`; each source's channels are padded to a multiple of eight, CHANNELS in all.
#ifndef ARENAPHY_NN_WINDOW_CUH
#define ARENAPHY_NN_WINDOW_CUH

#include "nn/nn.cuh"

template <int INPUT, int OUTPUT_SIZE, int KERNEL, int STRIDE, int DILATION, int PAD, int SPREAD>
struct Axis {
    enum { output = OUTPUT_SIZE, kernel = KERNEL };
    // The input's row or column under a tap; gives whether that is inside the image.
    static INLINE bool under(int position, int tap, int& at) {
        const int spread = position * STRIDE + tap * DILATION - PAD;
        at = spread / SPREAD;
        return unsigned(at) < INPUT && spread % SPREAD == 0;
    }
};

template <class Down, class Across>
struct Window {
    typedef Down Rows;
    typedef Across Columns;
    enum { taps = Rows::kernel * Columns::kernel };
};

typedef Window<WINDOW> Shape;

// Strides, and whether eight channels can be read at once.
template <int CHANNEL_COUNT, int GROUP, int IMAGE, int ROW, int COLUMN, int CHANNEL, bool ALIGNED>
struct Source {
    enum { channels = CHANNEL_COUNT, group = GROUP, image = IMAGE, row = ROW, column = COLUMN };
    enum { channel = CHANNEL, is_aligned = ALIGNED };
};

// The output pixels that a thread works on.
template <int N>
struct Pixels {
    int group;
    // Where the input starts, if only a band of it is stored.
    int origin;
    int image[N], row[N], column[N];

    INLINE void set(int n, unsigned pixel) {
        const unsigned line = pixel / Shape::Columns::output;
        column[n] = pixel % Shape::Columns::output;
        row[n] = line % Shape::Rows::output;
        image[n] = line / Shape::Rows::output;
    }
};

template <class S, class T, int N>
INLINE void read(const T* source, const Pixels<N>& at, int n, int channel, int tap, float (&x)[8]) {
    int row, column;
    const bool is_inside = Shape::Rows::under(at.row[n], tap / Shape::Columns::kernel, row)
        & Shape::Columns::under(at.column[n], tap % Shape::Columns::kernel, column);
    const T* from = source + (at.group * S::group + at.image[n] * S::image + row * S::row
        + column * S::column + channel * S::channel - at.origin);
    if (S::is_aligned) {
        // In whole words, so that the compiler keeps it to one load.
        Pack<uint4, sizeof(T) / 2> words = {};
        if (is_inside) EACH(w, int(sizeof(T)) / 2) words.at[w] = __ldg(reinterpret_cast<const uint4*>(from) + w);
        Pack<T, 8> pack;
        memcpy(&pack, &words, sizeof(pack));
        EACH(c, 8) x[c] = widen(pack.at[c]);
    } else {
        EACH(c, 8) x[c] = is_inside && channel + c < S::channels ? widen(from[c * S::channel]) : 0.0f;
    }
}

// What is under one tap; or, with DEPTHWISE, the sum over all taps. `filter` has a row for each
// tap, and then one of biases.
template <class S, class T, int N>
INLINE void gather(const T* source, const Pixels<N>& at, int channel, int tap, const float* filter,
                   float (&values)[N][8]) {
#if DEPTHWISE
    typedef Pack<float, 8> Row;
    const Row bias = *reinterpret_cast<const Row*>(filter + Shape::taps * CHANNELS);
    EACH(n, N) EACH(c, 8) values[n][c] = bias.at[c];
    // Nine taps of floats at once would spill.
#pragma unroll Shape::taps <= 9 ? (sizeof(T) == 4 ? 3 : 9) : 1
    for (int t = 0; t < Shape::taps; t++) {
        const Row weights = *reinterpret_cast<const Row*>(filter + t * CHANNELS);
        EACH(n, N) {
            float x[8];
            read<S>(source, at, n, channel, t, x);
            EACH(c, 8) values[n][c] = fmaf(x[c], weights.at[c], values[n][c]);
        }
    }
    EACH(n, N) EACH(c, 8) values[n][c] = clamp(values[n][c], FILTER_CLAMP);
#else
    EACH(n, N) read<S>(source, at, n, channel, tap, values[n]);
#endif
}

#endif
