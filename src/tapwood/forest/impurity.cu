// Score a split, and give a leaf its votes. Twin: impurity.py, which explains the scores.

constexpr bool COUNTS_APART = CHANNELS > N_SUMS;

struct Rules {  // grow_gpu.RULES
    const Value* table;
    const u16* labels;
    const i64* weights;
    const double* values;
    const i64* moments;
    const int* missing_cuts;
    const double* x_log_x;
    int* in_bag;       // or null
    Cell* histograms;  // for each block, unless they fit in shared memory
    double centre, moment_scale, least_fall, least_share;
    int n_rows, n_features, max_features, max_depth, min_leaf, min_split, n_bins;
    int large_node;  // the number of samples from which a node gets a large block
};

struct Survey {
    Cell totals[CHANNELS], weight;
    double gaps[BUCKETS], least_fall, least_weight;
    int edges[BUCKETS + 1], size, present_count;
    u16 present[N_SUMS];
    bool is_pure;

    __device__ int n_present() const { return N_SUMS == 2 ? 2 : present_count; }
    __device__ int channel(int index) const { return N_SUMS == 2 ? index : present[index]; }
};
__shared__ Survey node;  // the one that the block is working on

__device__ inline double x_log_x(Cell whole, const Rules& rules) {
    if constexpr (!IS_WEIGHTED) return rules.x_log_x[whole];
    int exponent;
    const double mantissa = frexp(double(whole > 1 ? whole : 1), &exponent);
    const double ratio = (2 * mantissa - 1) / (2 * mantissa + 1), square = ratio * ratio;
    double series = 0;
#pragma unroll
    for (int odd = LAST_ODD; odd > 0; odd -= 2) series = series * square + 1.0 / odd;
    return double(whole) * (2 * ratio * series + (exponent - 1) * LOG_OF_TWO);
}

__device__ inline Cell lighter(Cell below, Cell weight) { return min(below, weight - below); }

// One split's score, built up from the left side's sum in each channel that is present.
struct Score {
    Cell left_weight, right_weight, left_below = 0, below = 0;
    double one = 0, other = 0, whole = 0;

    static constexpr int FIRST = N_SUMS == 2 && !BY_ENTROPY;  // with two channels, the second tells all

    __device__ Score(Cell weight) : left_weight(weight), right_weight(node.weight - weight) {}

    __device__ void add(int index, Cell left, const Rules& rules) {
        const Cell total = node.totals[node.channel(index)];
        if constexpr (KIND == MEDIANS) {
            left_below += left, below += total;
            const Cell sides = lighter(left_below, left_weight) + lighter(below - left_below, right_weight);
            one += node.gaps[index] * double(lighter(below, node.weight) - sides);
        } else if constexpr (BY_ENTROPY) {
            one += x_log_x(left, rules), other += x_log_x(total - left, rules), whole += x_log_x(total, rules);
        } else {
            const double contrast = double(left) * double(right_weight) - double(total - left) * double(left_weight);
            one += contrast * contrast;
        }
    }

    __device__ double result(const Rules& rules) const {
        if constexpr (BY_ENTROPY) {
            const double sides = (x_log_x(left_weight, rules) - one) + (x_log_x(right_weight, rules) - other);
            return (x_log_x(node.weight, rules) - whole) - sides;
        }
        return KIND == MEDIANS ? one : one / (double(left_weight) * double(right_weight));
    }
};

__device__ inline double fall_of(double score) {
    return BY_ENTROPY || KIND == MEDIANS ? fmax(score, 0.0) : score / double(node.weight);
}

__device__ inline void put_shares(u16* votes) {
    Cell weight = 0;
    for (int output = N_OUTPUTS - 1, given = 0; output >= 0; --output) {
        weight += node.totals[output + N_SUMS - N_OUTPUTS];
        const int rounded = double(weight) * LEAF_SCALE / double(node.weight) + 0.5;
        votes[output] = rounded - given;
        given = rounded;
    }
}

__device__ inline void put_digits(u16* votes, double value) {
    const i64 whole = i64(fmin(fmax(value, -double(TOP_VALUE)), double(TOP_VALUE))) + MIDDLE;
    for (int digit = 0; digit < DIGITS; ++digit) votes[digit] = whole >> digit * DIGIT_BITS & (1 << DIGIT_BITS) - 1;
}
