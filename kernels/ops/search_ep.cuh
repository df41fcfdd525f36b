// The members of Search (search.cuh) for expectation propagation. Real dimension 2 s + a is axis a
// of stream s.

enum { SITE_PRECISION, SITE_SHIFT, CAVITY_PRECISION, CAVITY_SHIFT };

INLINE volatile float& site(int what, int dimension) const {
    return at(SITES + 2 * N * what + dimension);
}

// The precision that the samples give, for j <= i.
INLINE float coupling(int i, int j) const {
    const int row = i / 2, other = j / 2;
    if (i % 2 == j % 2) return 2.0f * at(GRAM + row * N + other);
    return row == other ? 0.0f : (i % 2 ? 2.0f : -2.0f) * at(GRAM + other * N + row);
}

INLINE void find_cavities() const {
    float matrix[2 * N][2 * N], means[2 * N];
    EACH(i, 2 * N) {
        EACH(j, 2 * N) if (j <= i) matrix[i][j] = coupling(i, j);
        matrix[i][i] += site(SITE_PRECISION, i);
        means[i] = 2.0f * at(MATCHED + i) + site(SITE_SHIFT, i);
    }
    // Sweeping every pivot leaves minus the covariance, and the means. Each step sweeps the first
    // dimension and moves it to the end, so the loop indexes no register and can stay rolled.
    // Unrolled, a wide matrix spills.
    enum { LAST = 2 * N - 1, UNROLLED = N > 4 ? 1 : 2 * N };
#pragma unroll UNROLLED
    for (int k = 0; k < 2 * N; k++) {
        const float inverse = reciprocal(fmaxf(matrix[0][0], site(SITE_PRECISION, k)));
        const float pivot_mean = means[0];
        float pivot_row[2 * N];
        EACH(i, 2 * N) pivot_row[i] = matrix[i][0];
        EACH(i, LAST) {
            const float multiple = pivot_row[i + 1] * inverse;
            EACH(j, LAST) if (j <= i) matrix[i][j] = matrix[i + 1][j + 1] - multiple * pivot_row[j + 1];
            means[i] = means[i + 1] - multiple * pivot_mean;
        }
        EACH(j, LAST) matrix[LAST][j] = pivot_row[j + 1] * inverse;
        matrix[LAST][LAST] = -inverse;
        means[LAST] = pivot_mean * inverse;
    }
    EACH(i, 2 * N) {
        const float variance = -matrix[i][i], own = site(SITE_PRECISION, i) * variance;
        float share = 0.0f, residual = 2.0f * at(MATCHED + i);
        EACH(j, 2 * N) {
            const float entry = j <= i ? coupling(i, j) : coupling(j, i);
            share -= entry * (j <= i ? matrix[i][j] : matrix[j][i]);
            residual -= entry * means[j];
        }
        if (own < 0.5f) {
            share = 1.0f - own;
            residual = site(SITE_PRECISION, i) * means[i] - site(SITE_SHIFT, i);
        }
        const float precision = fmaxf(share * reciprocal(variance), 0.0f);
        site(CAVITY_PRECISION, i) = precision;
        site(CAVITY_SHIFT, i) = fmaf(precision, means[i], residual);
    }
}

INLINE void match_moments(int dimension, int axis) const {
    const float precision = site(CAVITY_PRECISION, dimension), shift = site(CAVITY_SHIFT, dimension);
    const float last = levels(dimension / 2, axis) - 1;
    const float middle = shift * reciprocal(fmaxf(precision, DETECT_POWER_MIN));
    const float nearest = last - 2.0f * fminf(fmaxf(rintf(0.5f * (last - middle)), 0.0f), last);
    // Moments about the likeliest level do not cancel.
    const float slope = shift - precision * nearest;
    float sum = 0.0f, first = 0.0f, second = 0.0f;
    for (float offset = -last - nearest; offset <= last - nearest; offset += 2.0f) {
        const float weight = __expf(fminf(offset * (slope - 0.5f * precision * offset), 0.0f));
        sum += weight;
        first += weight * offset;
        second += weight * offset * offset;
    }
    first *= reciprocal(sum);
    const float tilted = reciprocal(fmaxf(second * reciprocal(sum) - first * first, SEARCH_VARIANCE_MIN));
    if (tilted < precision) return;
    volatile float &old_precision = site(SITE_PRECISION, dimension), &old_shift = site(SITE_SHIFT, dimension);
    const float step = 1.0f - SEARCH_DAMPING;
    old_precision = SEARCH_DAMPING * old_precision + step * (tilted - precision);
    old_shift = SEARCH_DAMPING * old_shift + step * ((nearest + first) * tilted - shift);
}

INLINE void propagate() const {
    EACH(i, 2 * N) {
        const int count = levels(i / 2, i % 2);
        site(SITE_PRECISION, i) = count > 1 ? 3.0f / (count * (count + 1)) : 1.0f / SEARCH_VARIANCE_MIN;
        site(SITE_SHIFT, i) = 0.0f;
    }
#pragma unroll 1
    for (int iteration = 1;; iteration++) {
        find_cavities();
        if (iteration == SEARCH_ITERATIONS) break;
#pragma unroll 1
        for (int stream = 0; stream < streams; stream++) {
            EACH(axis, 2) match_moments(2 * stream + axis, axis);
        }
    }
    for (int stream = 0; stream < streams; stream++) EACH(axis, 2) {
        const float precision = site(CAVITY_PRECISION, 2 * stream + axis);
        const float shift = site(CAVITY_SHIFT, 2 * stream + axis);
        write_axis(stream, axis, [&](int level) {
            const float point = value(stream, axis, level);
            return point * (0.5f * precision * point - shift);
        });
    }
}
