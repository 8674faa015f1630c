// The time loop of a recurrent CELL, with a block of 512 threads to a sequence. If HIDDEN is the hidden size, a launch
// runs every step, and the block multiplies by the weight itself. If it is 0, a launch runs one step, and the host
// launches the products between them.
//
// WIDTH divides HIDDEN, and the weight is aligned to it. Odd steps read the weight from its end, where the last step
// finished and the cache still holds it.

#undef KERNEL
#define KERNEL extern "C" __global__ void __launch_bounds__(512, 1)  // with registers for many loads at once

enum { TANH, RELU, GRU, LSTM };
enum { GATES = CELL == LSTM ? 4 : CELL == GRU ? 3 : 1, ROWS = GATES * HIDDEN, PACKS = HIDDEN / WIDTH };

// The launch runs the steps from `first` and below `end`.
struct TimeSteps { Index steps, batch, hidden, first, end; };

typedef Pack<S, WIDTH> Values;

__device__ inline T sigmoid(T x) { return 1 / (1 + exp(-x)); }

#if HIDDEN
// `weight @ h`, with eight threads to a row.
__device__ inline const T* times_rows(const S* weight, const S* h, bool reversed) {
    __shared__ T products[ROWS];
    __shared__ Pack<T, WIDTH> state[PACKS];
    EACH_IN_BLOCK(j, HIDDEN) state[j / WIDTH].at[j % WIDTH] = (T)h[j];
    __syncthreads();
    const int passes = (ROWS + 63) / 64;
#pragma unroll 4
    for (int pass = 0; pass < passes; ++pass) {
        int row = (reversed ? passes - 1 - pass : pass) * 64 + threadIdx.x / 8;
        const Values* line = (const Values*)weight + lesser(row, ROWS - 1) * PACKS;
        T total = 0;
#pragma unroll 4
        for (int turn = 0; turn < (PACKS + 7) / 8; ++turn)
            if (int k = turn * 8 + threadIdx.x % 8; k < PACKS) {
                Values w = line[k];
                Pack<T, WIDTH> x = state[k];
                UNROLLED(lane, WIDTH) total += (T)w[lane] * x[lane];
            }
        for (int lanes = 4; lanes; lanes /= 2) total += __shfl_xor_sync(0xffffffffu, total, lanes);
        if (row < ROWS && threadIdx.x % 8 == 0) products[row] = total;
    }
    __syncthreads();
    return products;
}

// Add `x @ weight` to `sums`. The rows are dealt out among slices of the block, with a thread to a pack of columns.
__device__ inline void add_times_columns(S* sums, const S* x, const S* weight, bool reversed) {
    const int slices = 512 / PACKS, turns = (ROWS + slices - 1) / slices;
    __shared__ T factors[ROWS];
    __shared__ Pack<T, WIDTH> parts[slices][PACKS];
    EACH_IN_BLOCK(row, ROWS) factors[row] = (T)x[row];
    __syncthreads();
    int slice = threadIdx.x / PACKS, k = threadIdx.x % PACKS;
    if (slice < slices) {
        Pack<T, WIDTH> total = {};
#pragma unroll 16
        for (int turn = 0; turn < turns; ++turn)
            if (int row = (reversed ? turns - 1 - turn : turn) * slices + slice; row < ROWS) {
                Values w = ((const Values*)weight)[row * PACKS + k];
                UNROLLED(lane, WIDTH) total.at[lane] += factors[row] * (T)w[lane];
            }
        parts[slice][k] = total;
    }
    __syncthreads();
    EACH_IN_BLOCK(j, HIDDEN) {
        T total = (T)sums[j];
        for (int other = 0; other < lesser<int>(slices, ROWS); ++other) total += parts[other][j / WIDTH][j % WIDTH];
        sums[j] = (S)total;
    }
}
#endif

// `activated` gets what backward needs: an LSTM's gates, or a GRU's and then the product that its reset gate scales.
KERNEL recur(
    S* hs /* s.steps * s.batch * s.hidden */, S* cs /* s.steps * s.batch * s.hidden */,
    S* last_c /* s.batch * s.hidden */,
    S* activated /* s.steps * s.batch * 4 * s.hidden */, const S* gates /* strided */, const S* weight /* strided */,
    const S* bias /* strided */, const S* h0 /* s.batch * s.hidden */, const S* c0 /* s.batch * s.hidden */,
    const S* given /* strided */, TimeSteps s
) {
    Index n = s.hidden;
    EACH_BLOCK(sequence, s.batch)
        for (Index t = s.first; t < s.end; ++t) {
            Index row = t * s.batch + sequence, before = (t ? row - s.batch : sequence) * n;
            const S* h = (t ? hs : h0) + before;
#if HIDDEN
            const T* products = times_rows(weight, h, t % 2);
#else
            const S* products = given + sequence * GATES * n;
#endif
            EACH_IN_BLOCK(j, n) {
                T x[4], y[4], out;  // each gate's share from the input, and from the state
                UNROLLED(g, GATES) {
                    x[g] = (T)gates[(row * GATES + g) * n + j];
                    y[g] = (T)products[g * n + j] + (bias ? (T)bias[g * n + j] : (T)0);
                }
                if (CELL == LSTM) {
                    UNROLLED(g, 4) x[g] = g == 2 ? tanh(x[g] + y[g]) : sigmoid(x[g] + y[g]);
                    T c = x[1] * (T)(t ? cs : c0)[before + j] + x[0] * x[2];
                    cs[row * n + j] = (S)c, out = x[3] * tanh(c);
                    if (t + 1 == s.steps) last_c[sequence * n + j] = (S)c;
                } else if (CELL == GRU) {
                    UNROLLED(g, 2) x[g] = sigmoid(x[g] + y[g]);
                    x[2] = tanh(x[2] + x[0] * y[2]), x[3] = y[2];
                    out = x[2] + x[1] * ((T)h[j] - x[2]);
                } else {
                    out = CELL == TANH ? tanh(x[0] + y[0]) : x[0] + y[0] < 0 ? 0 : x[0] + y[0];
                }
                hs[row * n + j] = (S)out;
                if (CELL >= GRU) UNROLLED(g, 4) activated[(row * 4 + g) * n + j] = (S)x[g];
            }
            __syncthreads();
        }
}

// `grad_h` and `grad_c` carry the state's gradients from step to step. Each step leaves in `grad_h` what does not pass
// through the weight. `grad_products` differs from `grad_gates` only for a GRU. `states` are an LSTM's cs, or the hs.
KERNEL recur_backward(
    S* grad_gates /* strided */, S* grad_products /* strided */, S* grad_h /* s.batch * s.hidden */,
    S* grad_c /* s.batch * s.hidden */, const S* grad /* s.steps * s.batch * s.hidden */,
    const S* grad_last_c /* s.batch * s.hidden */, const S* weight /* strided */,
    const S* first_state /* s.batch * s.hidden */, const S* states /* s.steps * s.batch * s.hidden */,
    const S* activated /* s.steps * s.batch * 4 * s.hidden */, TimeSteps s
) {
    Index n = s.hidden;
    EACH_BLOCK(sequence, s.batch)
        for (Index t = s.end - 1; t >= s.first; --t) {
            Index row = t * s.batch + sequence, before = (t ? row - s.batch : sequence) * n;
            bool is_final = t + 1 == s.steps;
            EACH_IN_BLOCK(j, n) {
                Index own = sequence * n + j;
                T of_h = (T)grad[row * n + j] + (is_final ? (T)0 : (T)grad_h[own]), state = (T)states[row * n + j];
                T x[4], slope[4], earlier = CELL >= GRU ? (T)(t ? states : first_state)[before + j] : (T)0;
                if (CELL >= GRU) UNROLLED(g, 4) x[g] = (T)activated[(row * 4 + g) * n + j];
                if (CELL == LSTM) {
                    T shown = tanh(state);
                    T of_c = (T)(is_final ? grad_last_c : grad_c)[own] + of_h * x[3] * (1 - shown * shown);
                    slope[0] = of_c * x[2] * (x[0] * (1 - x[0])), slope[1] = of_c * earlier * (x[1] * (1 - x[1]));
                    slope[2] = of_c * x[0] * (1 - x[2] * x[2]), slope[3] = of_h * shown * (x[3] * (1 - x[3]));
                    grad_c[own] = (S)(of_c * x[1]);
                } else if (CELL == GRU) {
                    slope[2] = of_h * (1 - x[1]) * (1 - x[2] * x[2]);
                    slope[0] = slope[2] * x[3] * (x[0] * (1 - x[0]));
                    slope[1] = of_h * (earlier - x[2]) * (x[1] * (1 - x[1]));
                    UNROLLED(g, 3) grad_products[(row * 3 + g) * n + j] = (S)(g == 2 ? slope[g] * x[0] : slope[g]);
                } else {
                    slope[0] = CELL == TANH ? of_h * (1 - state * state) : state <= 0 ? 0 : of_h;
                }
                UNROLLED(g, GATES) grad_gates[(row * GATES + g) * n + j] = (S)slope[g];
                grad_h[own] = (S)(CELL == GRU ? of_h * x[1] : (T)0);
            }
#if HIDDEN
            __syncthreads();
            add_times_columns(grad_h + sequence * n, grad_products + row * ROWS, weight, t % 2);
#endif
        }
}
