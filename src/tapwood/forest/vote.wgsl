// Count votes on any GPU, a thread a row. Twin: vote_raw in vote.cu. vote_wgpu.py gives the constants.
//
// Adapters differ in how they treat NaN and the least floats, so a value is only ever compared as its rank: an integer
// of the same order, the greatest for NaN. A workgroup's y is a run of trees, and its z a part of each leaf's votes.

struct Node {  // layout.RAW_NODE, with ranks: a value goes right if it is above the threshold and at most `ceiling`
    feature: i32,
    link: u32,
    threshold: u32,
    ceiling: u32,
}

@group(0) @binding(0) var<storage, read> nodes: array<Node>;
@group(0) @binding(1) var<storage, read> tree_starts: array<u32>;
@group(0) @binding(2) var<storage, read> leaves: array<u32>;  // two votes each
@group(1) @binding(0) var<storage, read> rows: array<u32>;
@group(1) @binding(1) var<storage, read_write> votes: array<atomic<u32>>;  // and after them the flaws

var<workgroup> tile: array<u32, TILE_WORDS>;  // the workgroup's rows, feature by feature, if they fit

fn rank_of(bits: u32) -> u32 {
    let size = bits & 0x7FFFFFFFu;
    return select(select(0x80000000u + size, 0x80000000u - size, bits != size), NAN_RANK, size > 0x7F800000u);
}

// Neighbouring threads read neighbouring words.
fn take_rows(first_row: u32, n_rows: u32, thread: u32) -> u32 {
    var flaws = 0u;
    for (var word = thread; word < min(WORKGROUP, n_rows - first_row) * N_FEATURES; word += WORKGROUP) {
        let bits = rows[first_row * N_FEATURES + word];
        let size = bits & 0x7FFFFFFFu;
        flaws |= select(0u, HAS_INFINITY, size == 0x7F800000u) | select(0u, HAS_NAN, size > 0x7F800000u);
        if TILE_WORDS > 1u {
            tile[word % N_FEATURES * WORKGROUP + word / N_FEATURES] = rank_of(bits);
        }
    }
    return flaws;
}

@compute @workgroup_size(WORKGROUP)
fn vote(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
    let n_rows = arrayLength(&rows) / N_FEATURES;
    let row = group.x * WORKGROUP + thread;
    var flaws = take_rows(group.x * WORKGROUP, n_rows, thread);
    workgroupBarrier();

    var sums: array<u32, OUTPUTS>;
    var tree = group.y * TREES_A_RUN;
    let last = select(tree, min(tree + TREES_A_RUN, arrayLength(&tree_starts)), row < n_rows);
    var left_to_do = last - tree;
    for (; tree < last; tree++) {
        let start = tree_starts[tree];
        var node = nodes[start];
        while node.feature >= 0 {
            var rank: u32;
            if TILE_WORDS > 1u {
                rank = tile[u32(node.feature) * WORKGROUP + thread];
            } else {
                rank = rank_of(rows[row * N_FEATURES + u32(node.feature)]);
            }
            node = nodes[start + node.link + u32((rank > node.threshold) & (rank <= node.ceiling))];
        }
        left_to_do -= u32(node.feature < 0);
        if OUTPUTS == 1u {
            sums[0] += node.link;
        }
        let pairs = (((start + tree) / 2u + node.link) * WALKS + group.z) * (OUTPUTS / 2u);
        for (var i = 0u; i < OUTPUTS / 2u; i++) {
            sums[2u * i] += leaves[pairs + i] & 0xFFFFu;
            sums[2u * i + 1u] += leaves[pairs + i] >> 16u;
        }
    }
    left_to_do += OUTPUTS;
    for (var i = 0u; i < OUTPUTS; i++) {
        if row < n_rows && group.z * OUTPUTS + i < N_OUTPUTS {
            atomicAdd(&votes[row * N_OUTPUTS + group.z * OUTPUTS + i], sums[i]);
        }
        left_to_do--;
    }
    // A driver may end a thread's loops after some number of turns, without a word.
    flaws |= select(0u, CUT_SHORT, left_to_do > 0u);
    if flaws != 0u {
        atomicOr(&votes[n_rows * N_OUTPUTS], flaws);
    }
}
