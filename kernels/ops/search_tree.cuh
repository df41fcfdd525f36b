// The members of Search (search.cuh) that walk the tree of hypotheses: ML and K-best.

// The streams by decreasing constellation and then power, with their Gram matrix as L D L^H.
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
            const bool is_stronger = j < i ? other >= own : other > own;
            place += bits_of(j) == bits_of(i) ? is_stronger : bits_of(j) > bits_of(i);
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

INLINE float2 point(const Tree& tree, Path path, int place) const {
    return make_float2(value(tree.stream(place), 0, level_of(path, place, 0)),
                       value(tree.stream(place), 1, level_of(path, place, 1)));
}

// Where place k would best be, given the later places of a path.
INLINE float2 centre(const Tree& tree, Path path, int k) const {
    float2 sum = tree.centres[k];
    EACH(i, N) if (i > k) sum = mul_conj_add(-point(tree, path, i), tree.lower[i][k], sum);
    return sum;
}

INLINE void enumerate(const Tree& tree) const {
    const int first = tree.stream(0), most_levels = levels(first, 0);
    const auto total = [&](int place, int axis, int level) -> volatile float& {
        return at(GRAM + (2 * place + axis) * most_levels + level);
    };
    for (int index = 0; index < 2 * streams * most_levels; index++) at(GRAM + index) = SEARCH_FAR;
    // Setting the bits that are not in use makes a carry skip them.
    Path used = 0, path = 0;
    for (int place = 1; place < streams; place++) {
        const int stream = tree.stream(place);
        used |= (Path)(levels(stream, 0) - 1 | (levels(stream, 1) - 1) << 4) << 8 * place;
    }
    do {
        float cost = 0.0f;
        EACH(k, N) if (k > 0) {
            cost = fmaf(tree.pivots[k], norm_sqr(centre(tree, path, k) - point(tree, path, k)), cost);
        }
        const float2 last = centre(tree, path, 0);
        const auto own = [&](int axis, int level) {
            const float offset = (axis ? last.y : last.x) - value(first, axis, level);
            return tree.pivots[0] * offset * offset;
        };
        float best[2] = {SEARCH_FAR, SEARCH_FAR};
        EACH(axis, 2) for (int level = 0; level < levels(first, axis); level++) {
            best[axis] = either(best[axis], own(axis, level));
        }
        EACH(axis, 2) {
            const float rest = cost + best[1 - axis];
            for (int level = 0; level < levels(first, axis); level++) {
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

// Where a centre lies among an axis's levels.
struct Position {
    float exact;
    int last, halves;

    INLINE Position(float centre, int levels) : last(levels - 1) {
        exact = 0.5f * (last - centre);
        halves = fminf(fmaxf(last - centre, 0.0f), 2.0f * last);
    }

    INLINE int nearest() const { return (halves + 1) / 2; }

    INLINE float distance(int level) const { return (exact - level) * (exact - level); }

    // The next farther level, which is out of range after the last.
    INLINE int after(int level) const {
        const bool above = 2 * level > halves;
        const int opposite = halves - level + !above;
        return opposite >= 0 && opposite <= last ? opposite : above ? level + 1 : level - 1;
    }
};

// Each entry of one list heads a rising sequence, made by moving it along one axis of place k.
// Writes the best of all the sequences to the other list, in order.
template <int AXIS>
INLINE void merge(const Tree& tree, int k, int from, int to) const {
    const bool branches = present >> tree.stream(k) & 1;
#pragma unroll 1
    for (int rank = 0; rank < SEARCH_SURVIVORS; rank++) {
        float cost = at(from);
        int best = from;
#pragma unroll 15
        for (int entry = from + ENTRY; entry < from + ENTRY * SEARCH_SURVIVORS; entry += ENTRY) {
            const float other = at(entry);
            best = other < cost ? entry : best;
            cost = fminf(other, cost);
        }
        const Path path = path_at(best);
        put(to + ENTRY * rank, cost, path);
        const float2 middle = centre(tree, path, k);
        const Position position(AXIS ? middle.y : middle.x, levels(tree.stream(k), AXIS));
        const int level = level_of(path, k, AXIS), next = position.after(level);
        const float rise = 4.0f * tree.pivots[k] * (position.distance(next) - position.distance(level));
        const bool exists = branches && next >= 0 && next <= position.last;
        put(best, exists ? cost + rise : SEARCH_FAR, path ^ (Path)((level ^ next) & 15) << (8 * k + 4 * AXIS));
    }
}

// The best children lie in the best rows, if a row is judged by its best child. So two merges keep
// the same paths as expanding every child would, and a warp's threads never diverge.
INLINE void descend(const Tree& tree) const {
    for (int rank = 0; rank < SEARCH_SURVIVORS; rank++) put(LIST + ENTRY * rank, rank ? SEARCH_FAR : 0.0f, 0);
    EACH(from_top, N) {
        const int k = N - 1 - from_top;
        if (k >= streams) continue;
#pragma unroll 2
        for (int entry = LIST; entry < LIST + ENTRY * SEARCH_SURVIVORS; entry += ENTRY) {
            const Path path = path_at(entry);
            const float2 middle = centre(tree, path, k);
            const Position re(middle.x, levels(tree.stream(k), 0));
            const Position im(middle.y, levels(tree.stream(k), 1));
            const float distance = re.distance(re.nearest()) + im.distance(im.nearest());
            put(entry, fmaf(4.0f * tree.pivots[k], distance, at(entry)),
                path | (Path)(re.nearest() | im.nearest() << 4) << 8 * k);
        }
        merge<0>(tree, k, LIST, 0);
        merge<1>(tree, k, 0, LIST);
    }
    const float least = at(LIST);
    const Path winner = path_at(LIST);
    for (int place = 0; place < streams; place++) {
        // For each bit of the two Gray codes, the best path that disagrees with the winner.
        float rivals[8];
        EACH(shift, 8) rivals[shift] = SEARCH_FAR;
#pragma unroll 5
        for (int entry = LIST + ENTRY; entry < LIST + ENTRY * SEARCH_SURVIVORS; entry += ENTRY) {
            const float cost = at(entry);
            const unsigned change = (path_at(entry) ^ winner) >> 8 * place;
            const unsigned differing = change ^ (change >> 1 & 0x77);
            EACH(shift, 8) if (differing >> shift & 1) rivals[shift] = fminf(rivals[shift], cost);
        }
        const int stream = tree.stream(place);
        EACH(axis, 2) EACH(shift, 4) if (shift < axis_bits(stream, axis)) {
            const int bit = axis_bits(stream, axis) - 1 - shift;
            const float size = fminf(rivals[4 * axis + shift] - least, SEARCH_CLIP);
            const bool is_one = label_bit(stream, axis, level_of(winner, place, axis), bit);
            at(8 * stream + 2 * bit + axis) = is_one ? -size : size;
        }
    }
}
