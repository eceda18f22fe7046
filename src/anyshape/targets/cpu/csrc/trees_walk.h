/* The body of `AS_TREES`, for the float type `real` and the unsigned `word` of its width. See trees.h for the layout. */

#include "vector.h"

#define EACH_WALKER(w) AS_UNROLLED for (int w = 0; w < AS_WALKERS; w++)

enum {
    BAR = 0, PLACE = 2, LINK = 4, PAIR_WORDS = 6,
    FEW_ROWS = 4,              /* up to this many, the walks that are interleaved are those of different trees */
    STEPS_PER_ROUND = 4,       /* between two looks at which of the late walkers have arrived */
    STEPS_PER_TASK = 8192,     /* the least that is worth another thread */
    GROUPS_PER_BATCH = 16,     /* of trees, whose late walkers go on together */
    SMALL_FOREST = 256 << 10,  /* bytes of nodes that stay in the second-level cache */
    SHORT_BLOCK = 128, LONG_BLOCK = 2048, BLOCK_BYTES = 256 << 10,
};

typedef word words __attribute__((vector_size(AS_WALKERS * sizeof(word)), aligned(sizeof(word))));
typedef real reals __attribute__((vector_size(AS_WALKERS * sizeof(real))));
typedef word vote_mask __attribute__((vector_size(AS_VOTE_LANES * sizeof(word))));
typedef real vote_lanes __attribute__((vector_size(AS_VOTE_LANES * sizeof(real)), aligned(sizeof(real))));

/* A walk that has not ended: where its node is kept, and where its row's keys begin. */
typedef struct {
    u32 slot, keys;
} late_walker;

typedef struct {
    const as_forest *forest;
    const real *x;
    i64 rows, row_stride, stride;
    i64 columns, score_stride;
    i64 block;                          /* the rows of a task, or with few rows its groups of trees */
    char *scratch;                      /* for each worker: keys, then scores, nodes reached and late walkers */
    i64 scores_at, reached_at, late_at, worker_bytes;
    as_epilogue epilogue;
} forest_job;

AS_INLINE u64 root_of(i64 tree) { return (u64)tree / 2 * PAIR_WORDS + (u64)tree % 2; }

AS_INLINE u64 step(const word *nodes, const word *keys, u64 node) {
    u64 next = (u64)nodes[node + LINK] + (keys[nodes[node + PLACE]] > nodes[node + BAR]);
    /* Left to itself, clang gathers the walkers into a vector and takes it apart again at each step. */
    __asm__("" : "+r"(next));
    return next;
}

/* Both zeros have the middle key. `missing` is the key of NaN. */
AS_INLINE word key_of(real x, word missing) {
    const word middle = (word)1 << (8 * sizeof(word) - 1);
    word bits;
    __builtin_memcpy(&bits, &x, sizeof bits);
    word key = bits < middle ? bits + middle : -bits;
    return x == x ? key : missing;
}

/* The keys of up to AS_WALKERS rows, interleaved. Spare walkers repeat the last row, unless it is the only one. */
static void make_keys(const forest_job *job, i64 row, i64 rows, word *keys) {
    const as_forest *forest = job->forest;
    const word middle = (word)1 << (8 * sizeof(word) - 1);
    const real *starts[AS_WALKERS];
    EACH_WALKER(w) starts[w] = job->x + (row + as_min(w, rows - 1)) * job->row_stride;
    __builtin_memset(keys, 0, forest->zero_columns * sizeof(words));
    words *out = (words *)keys + forest->zero_columns;
    const i32 *columns = forest->columns;
    for (i64 c = 0, count = forest->feature_columns, stride = job->stride; c < count; c++) {
        const i64 offset = (columns[c] >> 1) * stride;
        const word missing = (word)(columns[c] & 1) - 1;
        if (job->rows == 1) {
            *(word *)(out + c) = key_of(starts[0][offset], missing);
            continue;
        }
        reals x;
        EACH_WALKER(w) x[w] = starts[w][offset];
        words bits = (words)x, negative = (words)(bits >= middle), number = (words)(x == x);
        words key = (negative & -bits) | (~negative & (bits + middle));
        out[c] = (number & key) | (~number & missing);
    }
}

/* Walks on until all have reached a leaf. `late` has room for AS_WALKERS more than `count`. */
static void finish_walks(const as_forest *forest, const word *keys, u32 *reached, late_walker *late, i64 count) {
    const word *nodes = forest->nodes, first_feature = forest->zero_columns * AS_WALKERS;
    while (count) {
        EACH_WALKER(w) late[count + w] = late[count - 1];
        i64 kept = 0;
        for (i64 first = 0; first < count; first += AS_WALKERS) {
            late_walker walkers[AS_WALKERS];
            u64 at[AS_WALKERS];
            EACH_WALKER(w) walkers[w] = late[first + w], at[w] = reached[walkers[w].slot];
            for (int s = 0; s < STEPS_PER_ROUND; s++) EACH_WALKER(w) at[w] = step(nodes, keys + walkers[w].keys, at[w]);
            EACH_WALKER(w) {
                reached[walkers[w].slot] = at[w];
                late[kept] = walkers[w];
                kept += (nodes[at[w] + PLACE] >= first_feature) & (first + w < count);
            }
        }
        count = kept;
    }
}

AS_INLINE real weight_of(const word *nodes, u64 leaf) { return ((const real *)nodes)[leaf + BAR]; }

/* Combines the votes of `count` leaves into rows of scores that are `stride` apart, which may be 0. */
AS_INLINE void count_votes(const as_forest *forest, const u32 *leaves, i64 count, real *scores, i64 stride) {
    const word *nodes = forest->nodes, *votes = forest->votes;
    if (!votes && forest->targets == 1 && !stride) {
        real sum = *scores;
        for (i64 i = 0; i < count; i++) sum += weight_of(nodes, leaves[i]);
        *scores = sum;
    } else if (!votes) {
        for (i64 i = 0; i < count; i++, scores += stride)
            scores[nodes[(u64)leaves[i] + PLACE] / AS_WALKERS] += weight_of(nodes, leaves[i]);
    } else {
        const int maximum = forest->maximum;
        for (i64 i = 0; i < count; i++, scores += stride) {
            const word *record = votes + nodes[leaves[i] + BAR];
            const vote_lanes *weights = (const vote_lanes *)(record + 2);
            for (u64 target = record[0], end = record[1]; target < end; target += AS_VOTE_LANES) {
                vote_lanes *score = (vote_lanes *)(scores + target), old = *score, weight = *weights++;
                if (maximum) {
                    vote_mask wins = (vote_mask)((weight > old) | (old != old));
                    *score = (vote_lanes)((wins & (vote_mask)weight) | (~wins & (vote_mask)old));
                } else {
                    *score = old + weight;
                }
            }
        }
    }
}

static void clear_scores(const as_forest *forest, real *scores, i64 count) {
    const real none = forest->maximum ? (real)__builtin_nan("") : (real)-0.0;
    for (i64 i = 0; i < count; i++) scores[i] = none;
}

/* One block of rows goes through each tree in turn, so that the tree is fetched once for them all. */
static void walk_block(const void *argument, i64 task, int worker) {
    const forest_job *job = argument;
    const as_forest *forest = job->forest;
    const word *nodes = forest->nodes, first_feature = forest->zero_columns * AS_WALKERS;
    char *scratch = job->scratch + worker * job->worker_bytes;
    word *keys = (word *)scratch;
    real *scores = (real *)(scratch + job->scores_at);
    u32 *reached = (u32 *)(scratch + job->reached_at);
    late_walker *late = (late_walker *)(scratch + job->late_at);
    const i64 first = task * job->block, rows = as_min(job->block, job->rows - first), columns = job->columns;
    for (i64 r = 0; r < rows; r += AS_WALKERS) make_keys(job, first + r, rows - r, keys + r * columns);
    clear_scores(forest, scores, rows * job->score_stride);

    for (i64 tree = 0; tree < forest->trees; tree++) {
        const as_tree_depth depth = forest->tree_depths[tree];
        const u64 root = root_of(tree);
        for (i64 r = 0; r < rows; r += AS_WALKERS) {
            const word *own = keys + r * columns;
            u64 at[AS_WALKERS];
            EACH_WALKER(w) at[w] = step(nodes, own + w, root);
            for (i32 s = depth.steps; s > 1; s--) EACH_WALKER(w) at[w] = step(nodes, own + w, at[w]);
            EACH_WALKER(w) reached[r + w] = at[w];
        }
        if (depth.height > depth.steps) {
            i64 count = 0;
            for (u64 r = 0; r < (u64)rows; r++) {
                late[count] = (late_walker){r, r / AS_WALKERS * AS_WALKERS * columns + r % AS_WALKERS};
                count += nodes[(u64)reached[r] + PLACE] >= first_feature;
            }
            finish_walks(forest, keys, reached, late, count);
        }
        count_votes(forest, reached, rows, scores, job->score_stride);
    }
    as_finish(job->epilogue, first, rows, 0, forest->targets, scores, job->score_stride);
}

/* Finds the leaves that one row reaches in a few groups of trees. */
static void walk_batch(const as_forest *forest, const word *keys, i64 group, i64 groups, u32 *reached) {
    const word *nodes = forest->nodes, first_feature = forest->zero_columns * AS_WALKERS;
    late_walker late[(GROUPS_PER_BATCH + 1) * AS_WALKERS];
    i64 count = 0;
    for (i64 g = group; g < group + groups; g++) {
        const as_tree_depth depth = forest->group_depths[g];
        u64 at[AS_WALKERS];
        EACH_WALKER(w) at[w] = root_of(g * AS_WALKERS) + root_of(w);
        for (i32 s = depth.steps; s > 0; s--) EACH_WALKER(w) at[w] = step(nodes, keys, at[w]);
        EACH_WALKER(w) reached[g * AS_WALKERS + w] = at[w];
        if (depth.height == depth.steps) continue;
        EACH_WALKER(w) {
            late[count] = (late_walker){g * AS_WALKERS + w, 0};
            count += nodes[at[w] + PLACE] >= first_feature;
        }
    }
    finish_walks(forest, keys, reached, late, count);
}

/* All of a few rows go through one share of the trees. Their votes are counted afterwards. */
static void walk_trees(const void *argument, i64 task, int worker) {
    (void)worker;
    const forest_job *job = argument;
    const i64 groups = as_ceildiv(job->forest->trees, AS_WALKERS), end = as_min((task + 1) * job->block, groups);
    u32 *reached = (u32 *)(job->scratch + job->reached_at);
    for (i64 group = task * job->block; group < end; group += GROUPS_PER_BATCH)
        for (i64 r = 0; r < job->rows; r++)
            walk_batch(job->forest, (const word *)job->scratch + r, group, as_min(GROUPS_PER_BATCH, end - group),
                       reached + r * groups * AS_WALKERS);
}

AS_INLINE i64 whole_lines(i64 bytes) { return as_round_up(bytes, AS_ALIGNMENT); }

/* Gives each of `workers` room for the keys and scores of `rows`, and for `walks`. */
static int reserve(as_context *context, forest_job *job, i64 rows, i64 walks, i64 workers) {
    job->scores_at = whole_lines(rows * job->columns * sizeof(word));
    job->reached_at = job->scores_at + whole_lines(rows * job->score_stride * sizeof(real));
    job->late_at = job->reached_at + whole_lines(walks * sizeof(u32));
    job->worker_bytes = job->late_at + whole_lines((rows + AS_WALKERS) * sizeof(late_walker));
    job->scratch = as_scratch(context, job->worker_bytes * workers);
    return job->scratch != 0;
}

static int few_rows(as_context *context, forest_job *job, i64 shares) {
    const as_forest *forest = job->forest;
    const i64 groups = as_ceildiv(forest->trees, AS_WALKERS), padded = groups * AS_WALKERS;
    if (!reserve(context, job, AS_WALKERS, job->rows * padded, 1)) return AS_OUT_OF_MEMORY;
    make_keys(job, 0, job->rows, (word *)job->scratch);
    job->block = as_max(1, as_ceildiv(groups, shares));
    as_parallel(context, walk_trees, job, as_ceildiv(groups, job->block));
    real *scores = (real *)(job->scratch + job->scores_at);
    const u32 *reached = (const u32 *)(job->scratch + job->reached_at);
    clear_scores(forest, scores, job->rows * job->score_stride);
    for (i64 r = 0; r < job->rows; r++)
        count_votes(forest, reached + r * padded, forest->trees, scores + r * job->score_stride, 0);
    as_finish(job->epilogue, 0, job->rows, 0, forest->targets, scores, job->score_stride);
    return AS_OK;
}

static int many_rows(as_context *context, forest_job *job, i64 shares) {
    const i64 row_bytes = (job->columns + job->score_stride) * sizeof(word);
    const i64 wanted = job->forest->node_bytes > SMALL_FOREST ? LONG_BLOCK : SHORT_BLOCK;
    const i64 longest = as_max(AS_WALKERS, as_min(wanted, BLOCK_BYTES / row_bytes));
    const i64 blocks = as_ceildiv(job->rows, longest * shares) * shares;
    job->block = as_ceildiv(job->rows, blocks * AS_WALKERS) * AS_WALKERS;
    const i64 tasks = as_ceildiv(job->rows, job->block);
    if (!reserve(context, job, job->block, job->block, tasks > 1 ? context->threads : 1)) return AS_OUT_OF_MEMORY;
    as_parallel(context, walk_block, job, tasks);
    return AS_OK;
}

int AS_TREES(as_context *context, const as_forest *forest, const real *x, i64 rows, i64 row_stride, i64 stride,
             as_epilogue epilogue) {
    forest_job job = {.forest = forest, .x = x, .rows = rows, .row_stride = row_stride, .stride = stride, .epilogue = epilogue};
    job.columns = forest->zero_columns + forest->feature_columns;
    job.score_stride = forest->votes ? as_round_up(forest->targets, AS_VOTE_LANES) : forest->targets;
    const i64 shares = as_max(1, as_min(context->threads, rows * forest->steps / STEPS_PER_TASK));
    return rows <= FEW_ROWS ? few_rows(context, &job, shares) : many_rows(context, &job, shares);
}
