// Attention, a square tile of scores at a time, so that memory is linear in the length. Softmax runs along the keys
// with a running maximum and sum. Backward finds those again, and then the weights. Nothing is added atomically.
//
// MASK is 0 for none, 1 for a bool array M that shows keys, and 2 for a float one that is added to the scores.
// DROPOUT says whether `p` is above 0. The elements of a row are adjacent, except in the mask.

#include "tiles.cuh"

enum { SIDE = HEIGHT };

// A `group` of heads shares its keys and values, but each head has gradients of its own for them.
struct AttentionSizes { Index batch, heads, queries, keys, width, values, causal, group; };
struct Strides { Index batch, head, row, column; };

__device__ __forceinline__ T hidden() { return (T)__uint_as_float(0xff800000); }  // -inf
__device__ __forceinline__ int tiles(Index length) { return (length + SIDE - 1) / SIDE; }

// One head's matrix of a (batch, heads, rows, columns) array.
template <class X> struct Head {
    X* data;
    Index down;

    __device__ __forceinline__ Head(X* x, const Strides& s, const AttentionSizes& n, unsigned head, int group = 1)
        : data(x + head / (int)n.heads * s.batch + head % (int)n.heads / group * s.head), down(s.row) {}
    __device__ __forceinline__ X& at(int row, int column) const { return data[row * down + column]; }
    __device__ __forceinline__ auto rows(int first, Index end) const {
        return lines(first, end, true, [x = *this](int row, int column) { return x.at(row, column); });
    }
    __device__ __forceinline__ auto columns(int first, Index end) const {
        return lines(first, end, false, [x = *this](int column, int row) { return x.at(row, column); });
    }

    __device__ __forceinline__ void keep(const Tile& tile, int row, Index rows, int column, Index columns) const {
        EACH_OWN(r, c) if (row + row_of(r) < rows && column + column_of(c) < columns)
            at(row + row_of(r), column + column_of(c)) = (S)tile.at[r][c];
    }
};

// A job has one head, one tile of its rows and one of its columns. Wide heads find the scores again for each.
struct Part {
    int head, row, column;

    __device__ __forceinline__ Part(unsigned job, Index rows, Index columns) {
        unsigned band = job / tiles(columns);
        head = band / tiles(rows), row = band % tiles(rows) * SIDE, column = job % tiles(columns) * SIDE;
    }
};

// The sum, or the largest, of one value from each of the 16 threads that hold a row.
template <bool largest> __device__ __forceinline__ T across_row(T value) {
    for (int lanes = 8; lanes; lanes /= 2) {
        T other = __shfl_xor_sync(0xffffffffu, value, lanes);
        value = largest ? fmax(value, other) : value + other;
    }
    return value;
}

// Softmax of a thread's rows so far: the largest scores, and its own sums of exp(score - largest).
struct Softmax {
    T top[ROWS], total[ROWS];

    __device__ __forceinline__ Softmax() { UNROLLED(r, ROWS) top[r] = hidden(), total[r] = 0; }
    __device__ __forceinline__ T base(int r) const { return top[r] == hidden() ? 0 : top[r]; }

    // Turn scores into such powers. What was summed from earlier powers is scaled to match them.
    __device__ __forceinline__ void take(Tile& scores, Tile& sums) {
        UNROLLED(r, ROWS) {
            T before = top[r];
            UNROLLED(c, COLUMNS) top[r] = fmax(top[r], scores.at[r][c]);
            top[r] = across_row<true>(top[r]);
            T fade = exp(before - base(r));
            total[r] *= fade;
            UNROLLED(c, COLUMNS) total[r] += scores.at[r][c] = exp(scores.at[r][c] - base(r)), sums.at[r][c] *= fade;
        }
    }

    // What turns powers into weights. A query from which the mask hides every key takes nothing.
    __device__ __forceinline__ T factor(int r) const {
        T sum = across_row<false>(total[r]);
        return MASK && sum == 0 ? 0 : 1 / sum;
    }
};

// Add `weights @ x`, or `weights.T @ x`, to a tile. The weights' inner axis is the rows of `x` from `start` on.
template <class Columns>
__device__ __forceinline__
void mix(Tile& sums, const Tile& weights, bool turned, const Columns& x, int start, int end) {
    Slabs& slab = slabs();
    Share<WIDTH> share;
#pragma unroll 1
    for (int first = 0; first < SIDE && start + first < end; first += DEPTH) {
        share.fetch(x, start + first, end);
        __syncthreads();
        EACH_OWN(r, c) {
            int k = (turned ? row_of(r) : column_of(c)) - first;
            if (k >= 0 && k < DEPTH) slab.left[k][turned ? column_of(c) : row_of(r)] = weights.at[r][c];
        }
        share.deliver(slab.right, x, start + first, end);
        __syncthreads();
        multiply_slabs(sums);
    }
}

// What the kernels share, for one head.
struct Attention {
    const AttentionSizes& n;
    int head;
    Head<const S> q, k, v;
    Head<const M> mask;
    Index mask_stride;
    T scale, gain;
    float p;
    Bits seed;

    __device__ __forceinline__ int keys_seen(int query) const {
        return n.causal ? lesser(query + SIDE, (int)n.keys) : n.keys;
    }

    __device__ __forceinline__ Tile scores(int query, int key) const {
        Tile tile = {};
        multiply(tile, q.rows(query, n.queries), k.rows(key, n.keys), 0, n.width);
        EACH_OWN(r, c) {
            int i = query + row_of(r), j = key + column_of(c);
            T& score = tile.at[r][c];
            bool seen = i < (int)n.queries && j < (int)n.keys && !(n.causal && j > i);
            T given = MASK && seen ? (T)mask.data[i * mask.down + j * mask_stride] : 1;
            score = seen ? score * scale + (MASK == 2 ? given : given ? 0 : hidden()) : hidden();
        }
        return tile;
    }

    __device__ __forceinline__ Tile dropped(Tile tile, int query, int key) const {
        if (DROPOUT) EACH_OWN(r, c) {
            Index place = (head * n.queries + query + row_of(r)) * n.keys + key + column_of(c);
            tile.at[r][c] *= is_kept(seed, place, p) ? gain : 0;
        }
        return tile;
    }

    __device__ __forceinline__ Tile weight_gradients(const Head<const S>& grad, int query, int key) const {
        Tile tile = {};
        multiply(tile, grad.rows(query, n.queries), v.rows(key, n.keys), 0, n.values);
        return dropped(tile, query, key);
    }
};

#define ATTENTION(head) Attention{ \
    n, head, {q, of_q, n, (unsigned)head}, {k, of_k, n, (unsigned)head, (int)n.group}, \
    {v, of_v, n, (unsigned)head, (int)n.group}, {mask, of_mask, n, (unsigned)head}, of_mask.column, \
    (T)scale, (T)gain, (float)p, seed}

KERNEL attention(
    const S* q /* strided */, const S* k /* strided */, const S* v /* strided */, const M* mask /* strided */,
    Strides of_q, Strides of_k, Strides of_v, Strides of_mask, AttentionSizes n, double scale, double p, double gain,
    Fresh<Bits> seed, S* out /* strided */, Strides of_out
) {
    EACH_BLOCK(job, n.batch * n.heads * tiles(n.queries) * tiles(n.values)) {
        Part part(job, n.queries, n.values);
        Attention a = ATTENTION(part.head);
        Softmax softmax;
        Tile sums = {};
        for (int key = 0; key < a.keys_seen(part.row); key += SIDE) {
            Tile powers = a.scores(part.row, key);
            softmax.take(powers, sums);
            mix(sums, a.dropped(powers, part.row, key), false, a.v.columns(part.column, n.values), key, n.keys);
        }
        UNROLLED(r, ROWS) {
            T factor = softmax.factor(r);
            UNROLLED(c, COLUMNS) sums.at[r][c] *= factor;
        }
        Head<S>(out, of_out, n, part.head).keep(sums, part.row, n.queries, part.column, n.values);
    }
}

// Of one query: a weight is `exp(score - base) * factor`, and `mean` is the weighted mean of the weights' gradients.
struct Query { T base, factor, mean; };

KERNEL attention_statistics(
    const S* q /* strided */, const S* k /* strided */, const S* v /* strided */, const M* mask /* strided */,
    Strides of_q, Strides of_k, Strides of_v, Strides of_mask, AttentionSizes n, double scale, double p, double gain,
    Fresh<Bits> seed, const S* grad /* strided */, Strides of_grad,
    T* statistics /* 3 * n.batch * n.heads * n.queries */
) {
    EACH_BLOCK(job, n.batch * n.heads * tiles(n.queries)) {
        Part part(job, n.queries, 1);
        Attention a = ATTENTION(part.head);
        Softmax softmax;
        Tile sums = {};
        for (int key = 0; key < a.keys_seen(part.row); key += SIDE) {
            Tile powers = a.scores(part.row, key);
            softmax.take(powers, sums);
            Tile slopes = a.weight_gradients({grad, of_grad, n, (unsigned)part.head}, part.row, key);
            EACH_OWN(r, c) sums.at[r][0] += powers.at[r][c] * slopes.at[r][c];
        }
        UNROLLED(r, ROWS) {
            T factor = softmax.factor(r), mean = across_row<false>(sums.at[r][0]) * factor;
            int query = part.row + row_of(r);
            if (query < n.queries && column_of(0) == 0)
                ((Query*)statistics)[part.head * n.queries + query] = {softmax.base(r), factor, mean};
        }
    }
}

#if ROWS > 2  // four large tiles are alive at once
#undef RESIDENT
#define RESIDENT 1
#endif

// The first `key_jobs` jobs each sum over the queries for a tile of keys and values. The others sum over the keys.
KERNEL attention_backward(
    const S* q /* strided */, const S* k /* strided */, const S* v /* strided */, const M* mask /* strided */,
    Strides of_q, Strides of_k, Strides of_v, Strides of_mask, AttentionSizes n, double scale, double p, double gain,
    Fresh<Bits> seed, const S* grad /* strided */, Strides of_grad,
    const T* statistics /* 3 * n.batch * n.heads * n.queries */, S* grad_q /* strided */, S* grad_k /* strided */,
    S* grad_v /* strided */, Strides of_grad_q, Strides of_grad_k, Strides of_grad_v
) {
    Index widest = n.width > n.values ? n.width : n.values;
    Index key_jobs = n.batch * n.heads * tiles(n.keys) * tiles(widest);
    EACH_BLOCK(job, key_jobs + n.batch * n.heads * tiles(n.queries) * tiles(n.width)) {
        bool of_keys = job < key_jobs;
        Part part = of_keys ? Part(job, n.keys, widest) : Part(job - key_jobs, n.queries, n.width);
        Attention a = ATTENTION(part.head);
        Head<const S> g(grad, of_grad, n, part.head), across = a.k;
        if (of_keys) across = a.q;
        Tile sums = {}, value_sums = {};
        int end = of_keys ? (int)n.queries : a.keys_seen(part.row);
        for (int other = of_keys && n.causal ? part.row : 0; other < end; other += SIDE) {
            int query = of_keys ? other : part.row, key = of_keys ? part.row : other;
            Tile weights = a.scores(query, key), slopes = a.weight_gradients(g, query, key);
            UNROLLED(r, ROWS) {
                int row = lesser(query + row_of(r), (int)n.queries - 1);
                Query own = ((const Query*)statistics)[part.head * n.queries + row];
                UNROLLED(c, COLUMNS) {
                    weights.at[r][c] = exp(weights.at[r][c] - own.base) * own.factor;
                    slopes.at[r][c] = weights.at[r][c] * (slopes.at[r][c] - own.mean) * a.scale;
                }
            }
            int length = of_keys ? n.queries : n.keys;
            mix(sums, slopes, of_keys, across.columns(part.column, n.width), other, length);
            if (!of_keys) continue;
            mix(value_sums, a.dropped(weights, query, key), true, g.columns(part.column, n.values), query, length);
        }
        if (of_keys) {
            Head<S>(grad_k, of_grad_k, n, part.head).keep(sums, part.row, n.keys, part.column, n.width);
            Head<S>(grad_v, of_grad_v, n, part.head).keep(value_sums, part.row, n.keys, part.column, n.values);
        } else {
            Head<S>(grad_q, of_grad_q, n, part.head).keep(sums, part.row, n.queries, part.column, n.width);
        }
    }
}
