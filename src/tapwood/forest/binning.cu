// A value's bin. Twin: binning.py.

constexpr int BINNING_RUN = 8;  // features searched at once, so that their loads overlap

__device__ inline u32 find_bin(const float* __restrict__ search_tree, float value) {
    u32 place = 1;
#pragma unroll
    for (int step = 0; step < SEARCH_STEPS; ++step) place += place + exceeds(value, __ldg(search_tree + place));
    return place - BINS;
}

// Bin one row, and tell whether all of it was finite. A warp's threads search the same feature at the same time.
__device__ inline bool bin_row(const float* __restrict__ row, int n_features, const float* __restrict__ search_trees,
                               u8* bins, int stride) {
    bool finite = true;
    for (int first = 0; first < n_features; first += BINNING_RUN) {
        u32 found[BINNING_RUN];
#pragma unroll
        for (int i = 0; i < BINNING_RUN; ++i) {
            const int feature = min(first + i, n_features - 1);
            const float value = __ldg(row + feature);
            finite &= isfinite(value);
            found[i] = find_bin(search_trees + i64(feature) * BINS, value);
        }
#pragma unroll
        for (int i = 0; i < BINNING_RUN; ++i)
            if (first + i < n_features) bins[i64(first + i) * stride] = found[i];
    }
    return finite;
}
