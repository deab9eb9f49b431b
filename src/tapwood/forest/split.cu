// A block finds its node's best split, and parts its samples. Twin: split_cpu.py.

constexpr int LOADS_IN_FLIGHT = 8;
constexpr double NO_SCORE = -1e300;

// A slot's histogram is all zero between uses. An extra cell puts the same bin of each channel in a different bank.
constexpr int CHANNEL_CELLS = BINS + 1, SLOT_CELLS = CHANNELS * CHANNEL_CELLS;

// A feature, as one node bins it.
struct Column {
    int feature, missing_cut, top_bin;
    double low, scale;

    __device__ static Column of(int feature, const Range& range, const Rules& rules) {
        Column column = {feature, HAS_MISSING ? rules.missing_cuts[feature] : NO_CUT, 0, 0, 0};
        if constexpr (PER_NODE) {
            column.top_bin = min(rules.n_bins, BINS - (column.missing_cut != NO_CUT)) - 1;
            column.low = Range::value_of(range.low);
            if (range.low < range.high)
                column.scale = (column.top_bin + 1) / (Range::value_of(range.high) - column.low);
        }
        return column;
    }

    __device__ int bin(Value value) const {
        if constexpr (!PER_NODE) return value;
        return value == value ? min(int((widen(value) - low) * scale), top_bin) : MISSING_BIN;
    }
};

struct Split {
    double score;
    int cut;
    bool missing_right;
    Column column;
};

__device__ inline Value load(u32 sample, int feature, const Rules& rules) {
    return __ldg(rules.table + u64(row_of(sample)) * u32(rules.n_features) + feature);
}

// Neighbouring threads take the same sample and different features, so that a warp's load touches few rows.
template <typename Visit>
__device__ inline void each_value(Samples samples, int feature, const Rules& rules, Visit visit) {
    const int stride = blockDim.x / SLOTS;
    if (threadIdx.x >= stride * SLOTS) return;
    for (int first = threadIdx.x / SLOTS; first < samples.count; first += LOADS_IN_FLIGHT * stride) {
        u32 sample[LOADS_IN_FLIGHT];
        Value value[LOADS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
            sample[i] = first + i * stride < samples.count ? samples.words[first + i * stride] : 0;
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) value[i] = load(sample[i], feature, rules);
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i)
            if (sample[i]) visit(sample[i], first + i * stride, value[i]);
    }
}

// Whether this lane holds the warp's best split: the highest score, then the lowest cut, then the lowest lane.
__device__ inline bool holds_best(const Split& split) {
    double score = split.score;
    for (int step = 1; step < WARP; step *= 2) score = fmax(score, __shfl_xor_sync(ALL_LANES, score, step));
    int rank = split.score == score ? split.cut * WARP + lane() : BINS * WARP;
    for (int step = 1; step < WARP; step *= 2) rank = min(rank, __shfl_xor_sync(ALL_LANES, rank, step));
    return rank % WARP == lane();
}

__device__ inline bool is_allowed(Cell left_weight, int left_size, const Rules& rules) {
    return min(left_size, node.size - left_size) >= rules.min_leaf &&
           (!rules.least_share || double(lighter(left_weight, node.weight)) >= node.least_weight);
}

// Most nodes are small, and fill few bins.
struct Filled {
    u8* bins;
    int count;
};

__device__ inline Filled list_filled(const Cell* cells, u8* room) {
    int count = 0;
    for (int bin = lane(); bin < BINS; bin += WARP) {
        const bool is_filled = measure(cells + bin, CHANNEL_CELLS).size > 0;
        const u32 filled = __ballot_sync(ALL_LANES, is_filled);
        if (is_filled) room[count + __popc(filled & lanes_below())] = bin;
        count += __popc(filled);
    }
    __syncwarp();
    return {room, count};
}

// A warp finds one feature's best split. Each filled bin offers to be the first on the right.
__device__ inline Split scan_feature(const Cell* cells, Filled filled, const Column& column, const Rules& rules) {
    Split best = {NO_SCORE, 0, true, column};
    const Amount missing = column.missing_cut == NO_CUT ? Amount{} : measure(cells + MISSING_BIN, CHANNEL_CELLS);
    Cell sums_before[N_SUMS];
    for (int index = 0; index < node.n_present(); ++index) sums_before[index] = 0;
    Amount before = {};
    for (int first = 0; first < filled.count; first += WARP) {
        const int place = min(first + lane(), filled.count - 1), bin = filled.bins[place];
        const Amount own = first + lane() < filled.count ? measure(cells + bin, CHANNEL_CELLS) : Amount{};
        const Cell left_weight = sum_before(own.weight, before.weight);
        const int left_size = COUNTS_APART ? sum_before(own.size, before.size) : int(left_weight);
        const bool is_missing = missing.size && bin == MISSING_BIN;
        const bool offers = own.size && is_allowed(left_weight, left_size, rules);
        const bool offers_more = missing.size && own.size && left_size && !is_missing &&
                                 is_allowed(left_weight + missing.weight, left_size + missing.size, rules);
        Score plain(left_weight), with_missing(left_weight + missing.weight);
        for (int index = Score::FIRST; index < node.n_present(); ++index) {
            const Cell* channel = cells + node.channel(index) * CHANNEL_CELLS;
            const Cell left = sum_before(own.size ? channel[bin] : 0, sums_before[index]);
            if (offers) plain.add(index, left, rules);
            if (offers_more) with_missing.add(index, left + channel[MISSING_BIN], rules);
        }
        const int cut = is_missing ? column.missing_cut : (filled.bins[max(place - 1, 0)] + bin - 1) / 2;
        if (const double score = offers ? plain.result(rules) : NO_SCORE; score > best.score)
            best = {score, cut, missing.size || 2 * left_size <= node.size, column};
        if (const double score = offers_more ? with_missing.result(rules) : NO_SCORE; score > best.score)
            best = {score, cut, false, column};
    }
    return best;
}

__device__ inline void clear(Cell* cells, Filled filled) {
    for (int place = lane(); place < filled.count; place += WARP) {
        const int bin = filled.bins[place];
        for (int index = 0; index < node.n_present(); ++index) cells[node.channel(index) * CHANNEL_CELLS + bin] = 0;
        if constexpr (COUNTS_APART) cells[N_SUMS * CHANNEL_CELLS + bin] = 0;
    }
}

// Every thread of the block returns the same split.
__device__ inline Split find_split(Samples samples, u64 key, Cell* histograms, const Rules& rules) {
    __shared__ Split splits[SLOTS];
    __shared__ Range ranges[SLOTS];
    __shared__ int features[SLOTS];
    __shared__ u8 filled_bins[SLOTS][BINS];
    Split best = {NO_SCORE};
    for (int tried = 0; tried < rules.n_features && (best.score == NO_SCORE || tried % rules.max_features);) {
        const int slots = min(SLOTS, min(rules.n_features - tried, rules.max_features - tried % rules.max_features));
        const int own = threadIdx.x % SLOTS;
        if (threadIdx.x < slots)
            features[own] = shuffled(key, tried + own, rules.n_features), ranges[own] = Range::empty();
        __syncthreads();
        if constexpr (PER_NODE) {
            Range range = Range::empty();
            if (own < slots)
                each_value(samples, features[own], rules, [&](u32, int, Value value) { range.include(value); });
            range.add_to(ranges[own]);
            __syncthreads();
        }
        if (own < slots) {
            const Column column = Column::of(features[own], ranges[own], rules);
            each_value(samples, column.feature, rules, [&](u32 sample, int index, Value value) {
                Cell* cells = histograms + own * SLOT_CELLS + column.bin(value);
                Entry::of(sample, index, rules).each(
                    [&](int channel, Cell amount) { add_to(cells + channel * CHANNEL_CELLS, amount); });
            });
        }
        __syncthreads();
        for (int slot = threadIdx.x / WARP; slot < slots; slot += blockDim.x / WARP) {
            Cell* cells = histograms + slot * SLOT_CELLS;
            const Filled filled = list_filled(cells, filled_bins[slot]);
            const Split split = scan_feature(cells, filled, Column::of(features[slot], ranges[slot], rules), rules);
            if (holds_best(split)) splits[slot] = split;
            __syncwarp();
            clear(cells, filled);
        }
        __syncthreads();
        for (int slot = 0; slot < slots; ++slot)
            if (splits[slot].score > best.score) best = splits[slot];
        tried += slots;
    }
    return best;
}

struct Parting {
    int n_left;
    float cut;
};

// Halfway between the two sides' values.
__device__ inline float threshold(const Range& left, const Range& right) {
    if (right.low > right.high) return ABOVE_ALL;
    const double below = Range::value_of(left.high), above = Range::value_of(right.low);
    const float middle = narrow((below + above) / 2);
    return widen(middle) < above ? middle : narrow(below);
}

// Copy the samples that go left to the front and the others to the back. Only for medians do they keep their order,
// and nothing else depends on it.
__device__ inline Parting partition(Samples samples, const Split& split, u32* parted, const Rules& rules) {
    __shared__ int sizes[2];
    __shared__ Range ranges[2];
    if (threadIdx.x < 2) sizes[threadIdx.x] = 0, ranges[threadIdx.x] = Range::empty();
    __syncthreads();
    Range left_range = Range::empty(), right_range = left_range;
    for (int first = 0; first < samples.count; first += LOADS_IN_FLIGHT * blockDim.x) {
        u32 sample[LOADS_IN_FLIGHT];
        Value value[LOADS_IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            const int index = first + i * blockDim.x + threadIdx.x;
            sample[i] = index < samples.count ? samples.words[index] : 0;
        }
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) value[i] = load(sample[i], split.column.feature, rules);
#pragma unroll
        for (int i = 0; i < LOADS_IN_FLIGHT; ++i) {
            if (first + i * int(blockDim.x) >= samples.count) break;
            const int bin = split.column.bin(value[i]);
            const bool is_missing = HAS_MISSING && split.column.missing_cut != NO_CUT && bin == MISSING_BIN;
            const bool left = is_missing ? !split.missing_right : bin <= split.cut;
            const int from_front = claim_place<KIND == MEDIANS>(sample[i] && left, sizes);
            const int from_back = claim_place<KIND == MEDIANS>(sample[i] && !left, sizes + 1);
            if (sample[i]) parted[left ? from_front : samples.count - 1 - from_back] = sample[i];
            if (PER_NODE && sample[i] && left) left_range.include(value[i]);
            if (PER_NODE && sample[i] && !left) right_range.include(value[i]);
        }
    }
    if constexpr (PER_NODE) left_range.add_to(ranges[0]), right_range.add_to(ranges[1]);
    __syncthreads();
    for (int index = threadIdx.x; KIND == MEDIANS && index < sizes[1] / 2; index += blockDim.x) {
        u32 &early = parted[sizes[0] + index], &late = parted[samples.count - 1 - index], held = early;
        early = late, late = held;
    }
    return {sizes[0], PER_NODE ? threshold(ranges[0], ranges[1]) : float(split.cut)};
}
