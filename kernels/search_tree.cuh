// The members of Search (search.cuh) that walk the tree of hypotheses: ML and K-best.

// The streams by decreasing power, with their Gram matrix as L D L^H.
struct Tree {
    float2 lower[N][N];
    float pivots[N];
    float2 centres[N];
    unsigned order;  // four bits for each place: the stream there

    INLINE int stream(int place) const { return order >> 4 * place & 15; }
};

INLINE void factor(Tree& tree) const {
    tree.order = 0;
    EACH(i, N) {
        const float own = at(GRAM + i * N + i);
        int place = 0;
        EACH(j, N) if (j != i) {
            const float other = at(GRAM + j * N + j);
            place += j < i ? other >= own : other > own;
        }
        tree.order |= i << 4 * place;
    }
    float powers[N];
    EACH(i, N) {
        const int stream = tree.stream(i);
        tree.pivots[i] = powers[i] = at(GRAM + stream * N + stream);
        tree.centres[i] = make_float2(at(MATCHED + 2 * stream), at(MATCHED + 2 * stream + 1));
        EACH(j, N) if (j < i) tree.lower[i][j] = gram_entry(stream, tree.stream(j));
    }
    EACH(k, N) {
        const bool sound = tree.pivots[k] > fmaxf(powers[k] * DETECT_PIVOT_MIN, DETECT_POWER_MIN);
        const float inverse = sound ? 1.0f / tree.pivots[k] : 0.0f;
        if (!sound) tree.pivots[k] = 0.0f;
        EACH(from_bottom, N) {
            const int i = N - 1 - from_bottom;
            if (i <= k) continue;
            const float2 multiple = tree.lower[i][k] * inverse;
            tree.pivots[i] -= mul_conj(multiple, tree.lower[i][k]).x;
            tree.centres[i] = mul_add(-multiple, tree.centres[k], tree.centres[i]);
            EACH(j, N) if (j > k && j < i) {
                tree.lower[i][j] = mul_conj_add(-multiple, tree.lower[j][k], tree.lower[i][j]);
            }
            tree.lower[i][k] = multiple;
        }
        tree.centres[k] = tree.centres[k] * inverse;
    }
}

INLINE static int level_of(Path path, int place, int axis) {
    return (unsigned)(path >> (8 * place + 4 * axis)) & 15;
}

INLINE float2 point(Path path, int place) const {
    return make_float2(value(0, level_of(path, place, 0)), value(1, level_of(path, place, 1)));
}

// Where place k would best be, given the later places of a path.
INLINE float2 centre(const Tree& tree, Path path, int k) const {
    float2 sum = tree.centres[k];
    EACH(i, N) if (i > k) sum = mul_conj_add(-point(path, i), tree.lower[i][k], sum);
    return sum;
}

INLINE volatile float& total(int place, int axis, int level) const {
    return at(GRAM + (2 * place + axis) * levels[0] + level);
}

INLINE void enumerate(const Tree& tree) const {
    for (int index = 0; index < 2 * streams * levels[0]; index++) at(GRAM + index) = SEARCH_FAR;
    // Setting the bits that are not in use makes a carry skip them.
    Path used = 0, path = 0;
    for (int place = 1; place < streams; place++) {
        used |= (Path)(levels[0] - 1 | (levels[1] - 1) << 4) << 8 * place;
    }
    do {
        float cost = 0.0f;
        EACH(k, N) if (k > 0) {
            cost = fmaf(tree.pivots[k], norm_sqr(centre(tree, path, k) - point(path, k)), cost);
        }
        const float2 last = centre(tree, path, 0);
        const auto own = [&](int axis, int level) {
            const float offset = (axis ? last.y : last.x) - value(axis, level);
            return tree.pivots[0] * offset * offset;
        };
        float best[2] = {SEARCH_FAR, SEARCH_FAR};
        EACH(axis, 2) for (int level = 0; level < levels[axis]; level++) {
            best[axis] = either(best[axis], own(axis, level));
        }
        EACH(axis, 2) {
            const float rest = cost + best[1 - axis];
            for (int level = 0; level < levels[axis]; level++) {
                total(0, axis, level) = either(total(0, axis, level), rest + own(axis, level));
            }
            EACH(place, N) if (place > 0 && place < streams) {
                volatile float& sum = total(place, axis, level_of(path, place, axis));
                sum = either(sum, rest + best[axis]);
            }
        }
        path = ((path | ~used) + 1) & used;
    } while (path);
    for (int place = 0; place < streams; place++) EACH(axis, 2) {
        write_axis(tree.stream(place), axis, [&](int level) -> float { return total(place, axis, level); });
    }
}

INLINE Path path_at(int entry) const {
    unsigned long long path = __float_as_uint(at(entry + 1));
    if (N > 4) path |= (unsigned long long)__float_as_uint(at(entry + 2)) << 32;
    return path;
}

INLINE void put(int entry, float cost, unsigned long long path) const {
    at(entry) = cost;
    at(entry + 1) = __uint_as_float((unsigned)path);
    if (N > 4) at(entry + 2) = __uint_as_float((unsigned)(path >> 32));
}

// Puts a candidate in place of the worst of a heap, and gives the cost of the new worst.
INLINE float replace_worst(int heap, float cost, Path path) const {
    int hole = 0;
    for (int child = 1; child < SEARCH_SURVIVORS; child = 2 * hole + 1) {
        const float left = at(heap + ENTRY * child);
        const float right = child + 1 < SEARCH_SURVIVORS ? at(heap + ENTRY * (child + 1)) : -1.0f;
        const float larger = fmaxf(left, right);
        if (larger <= cost) break;
        child += right > left;
        put(heap + ENTRY * hole, larger, path_at(heap + ENTRY * child));
        hole = child;
    }
    put(heap + ENTRY * hole, cost, path);
    return at(heap);
}

// One axis's levels, from the nearest to a position outwards.
struct Zigzag {
    float position;
    int last, low, high, level;

    INLINE Zigzag(float centre, int levels) : last(levels - 1) {
        position = 0.5f * (last - centre);
        low = high = level = fminf(fmaxf(rintf(position), 0.0f), last);
    }

    INLINE float distance() const { return (position - level) * (position - level); }

    // False past the last level.
    INLINE bool next() {
        const bool down = high == last || (low > 0 && low + high > 2.0f * position);
        level = down ? --low : ++high;
        return level >= 0;
    }
};

INLINE void descend(const Tree& tree) const {
    // The two lists take turns, so that the last is the one that the LLRs do not overlay.
    int list = streams % 2 ? 0 : LIST, parents = 1;
    put(list, 0.0f, 0);
    EACH(from_top, N) {
        const int k = N - 1 - from_top;
        if (k >= streams) continue;
        const int heap = LIST - list;
        for (int entry = 0; entry < SEARCH_SURVIVORS; entry++) at(heap + ENTRY * entry) = SEARCH_FAR;
        const bool branches = present >> tree.stream(k) & 1;
        const float weight = 4.0f * tree.pivots[k];
        float worst = SEARCH_FAR;
        // One loop over parents and children keeps a warp's threads together. A heap's leaves,
        // which come first, tend to be its best.
        float base = SEARCH_FAR;
        Path path = 0;
        Zigzag re(0.0f, 1), first_im = re, im = re;
        for (float cost = SEARCH_FAR;;) {
            if (!(cost < worst)) {
                if (--parents < 0) break;
                base = at(list + ENTRY * parents);
                path = path_at(list + ENTRY * parents);
                const float2 middle = centre(tree, path, k);
                re = Zigzag(middle.x, branches ? levels[0] : 1);
                im = first_im = Zigzag(middle.y, branches ? levels[1] : 1);
                cost = fmaf(weight, re.distance() + im.distance(), base);
            }
            if (cost < worst) {
                worst = replace_worst(heap, cost, path | (Path)(re.level | im.level << 4) << 8 * k);
                cost = im.next() ? fmaf(weight, re.distance() + im.distance(), base) : SEARCH_FAR;
                if (!(cost < worst) && re.next()) {
                    im = first_im;
                    cost = fmaf(weight, re.distance() + im.distance(), base);
                }
            }
        }
        list = heap;
        parents = SEARCH_SURVIVORS;
    }
    for (int place = 0; place < streams; place++) EACH(axis, 2) {
        for (int bit = 0; bit < axis_bits(axis); bit++) {
            float zero = SEARCH_FAR, one = SEARCH_FAR;
#pragma unroll 4
            for (int entry = LIST; entry < LIST + ENTRY * SEARCH_SURVIVORS; entry += ENTRY) {
                const float cost = at(entry);
                const bool set = label_bit(axis, level_of(path_at(entry), place, axis), bit);
                one = fminf(one, set ? cost : SEARCH_FAR);
                zero = fminf(zero, set ? SEARCH_FAR : cost);
            }
            const float clipped = fminf(fmaxf(one - zero, -SEARCH_CLIP), SEARCH_CLIP);
            at(8 * tree.stream(place) + 2 * bit + axis) = clipped;
        }
    }
}
