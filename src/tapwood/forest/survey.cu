// What a node's samples hold. Twin: survey_cpu.py.

struct Samples {
    const u32* __restrict__ words;
    int count;
};

__device__ inline u32 row_of(u32 sample) { return sample >> ROW_SHIFT; }
__device__ inline int draws_of(u32 sample) { return sample >> DRAWS_SHIFT & MAX_DRAWS; }
__device__ inline double value_of(u32 sample, const Rules& rules) { return rules.values[row_of(sample)]; }
__device__ inline Cell weight_of(u32 sample, const Rules& rules) {
    return draws_of(sample) * (IS_WEIGHTED ? Cell(__ldg(rules.weights + row_of(sample))) : 1);
}

// What the sample at some index of its node adds to a bin.
struct Entry {
    int channel, draws;
    Cell weight, moment;

    __device__ static Entry of(u32 sample, int index, const Rules& rules) {
        Entry entry = {0, draws_of(sample), weight_of(sample, rules), 0};
        if constexpr (KIND == CLASSES)
            entry.channel = N_SUMS == 2 ? sample & LABEL_MASK : __ldg(rules.labels + row_of(sample));
        if constexpr (KIND == MEANS) entry.moment = entry.draws * __ldg(rules.moments + row_of(sample));
        if constexpr (KIND == MEDIANS)
            for (int step = BUCKETS / 2; step; step /= 2)
                if (node.edges[entry.channel + step] <= index) entry.channel += step;
        return entry;
    }

    template <typename Add>
    __device__ void each(Add add) const {
        add(channel, weight);
        if constexpr (KIND == MEANS) add(1, moment);
        if constexpr (COUNTS_APART) add(N_SUMS, KIND == CLASSES ? draws : 1);
    }
};

struct Amount {
    Cell weight;
    int size;
};

// Of the channels that lie `stride` apart.
__device__ inline Amount measure(const Cell* cells, int stride) {
    Cell weight = 0;
    for (int index = 0; index < (KIND == MEANS ? 1 : node.n_present()); ++index)
        weight += cells[node.channel(index) * stride];
    return {weight, int(COUNTS_APART ? cells[(CHANNELS - 1) * stride] : weight)};
}

__device__ inline int count_below(Samples samples, double value, bool or_equal, const Rules& rules) {
    int low = 0;
    for (int high = samples.count; low < high;) {
        const int middle = (low + high) / 2;
        const double other = value_of(samples.words[middle], rules);
        if (other < value || (or_equal && other == value))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

__device__ inline int bucket_edge(Samples samples, int bucket, const Rules& rules) {
    if (bucket % BUCKETS == 0) return bucket ? samples.count : 0;
    const int place = min(int((i64(bucket) * samples.count + BUCKETS - 1) / BUCKETS), samples.count - 1);
    const double value = value_of(samples.words[place], rules);
    const int first = count_below(samples, value, false, rules), end = count_below(samples, value, true, rules);
    return end < samples.count && (first == 0 || end - place < place - first) ? end : first;
}

__device__ inline double bucket_value(Samples samples, int bucket, const Rules& rules) {
    return value_of(samples.words[(node.edges[bucket] + node.edges[bucket + 1] - 1) / 2], rules);
}

// Returns whether this thread met a target unlike the first. With few channels, a warp's additions would all collide,
// so each thread then keeps sums of its own.
__device__ inline bool add_totals(Samples samples, const Rules& rules) {
    constexpr int OWN = N_SUMS == 2 ? CHANNELS : 1;
    Cell own[OWN] = {};
    bool differs = false;
    for (int index = threadIdx.x; index < samples.count; index += blockDim.x) {
        const u32 sample = samples.words[index];
        Entry::of(sample, index, rules).each([&](int channel, Cell amount) {
            if constexpr (OWN == 1) add_to(node.totals + channel, amount);
#pragma unroll
            for (int i = 0; i < OWN; ++i) own[i] += i == channel ? amount : 0;
        });
        if constexpr (KIND == MEANS) differs |= value_of(sample, rules) != value_of(samples.words[0], rules);
    }
    if (OWN > 1 && int(threadIdx.x) - lane() < samples.count) {
#pragma unroll
        for (int i = 0; i < OWN; ++i)
            if (const Cell sum = sum_through_lane(own[i]); lane() == WARP - 1) add_to(node.totals + i, sum);
    }
    return differs;
}

// Fill `node`. The root fills `root_weight` too, which is 0 until then.
__device__ inline void survey(Samples samples, i64& root_weight, const Rules& rules) {
    if (KIND == MEDIANS && threadIdx.x <= BUCKETS) node.edges[threadIdx.x] = bucket_edge(samples, threadIdx.x, rules);
    for (int channel = threadIdx.x; channel < CHANNELS; channel += blockDim.x) node.totals[channel] = 0;
    __syncthreads();
    const bool differs = __syncthreads_or(add_totals(samples, rules));
    if (threadIdx.x == 0) {
        int count = 0;
        for (int channel = 0; channel < N_SUMS; ++channel)
            if (node.totals[channel] > 0) node.present[count++] = channel;
        if constexpr (KIND == MEDIANS)
            for (int index = 0; index < count; ++index)
                node.gaps[index] = bucket_value(samples, node.present[min(index + 1, count - 1)], rules) -
                                   bucket_value(samples, node.present[index], rules);
        node.present_count = count;
        node.is_pure = KIND == MEANS ? !differs : count == 1;
        const Amount all = measure(node.totals, 1);
        node.weight = all.weight, node.size = all.size;
        if (!root_weight) root_weight = all.weight;
        node.least_fall = rules.least_fall * root_weight, node.least_weight = rules.least_share * root_weight;
    }
    __syncthreads();
}

// The whole of one warp must call it.
__device__ inline double median(Samples samples, const Rules& rules) {
    Cell running = 0;
    for (int first = 0;; first += WARP) {
        const Cell own = first + lane() < samples.count ? weight_of(samples.words[first + lane()], rules) : 0;
        const Cell through = sum_before(own, running) + own;
        if (const u32 past = __ballot_sync(ALL_LANES, through >= node.weight - through)) {
            const int index = first + __ffs(past) - 1;
            const bool is_even = __shfl_sync(ALL_LANES, int(through == node.weight - through), index - first);
            return (value_of(samples.words[index], rules) + value_of(samples.words[index + is_even], rules)) / 2;
        }
    }
}
