// Matrix products whose operands are functions, so that any strides, a convolution's taps or attention's weights can
// stand in them. tiles.py plans them. Sizes fit in an int.
//
// A block of 16 x 16 threads holds a tile of the result in registers, ROWS x COLUMNS elements to a thread. It takes the
// operands through shared memory, a slab of DEPTH along the inner axis at a time.

#undef KERNEL
#define KERNEL extern "C" __global__ void __launch_bounds__(256, RESIDENT)
#define RESIDENT (sizeof(T) == 4 ? 2 : 1)  // blocks that must fit a multiprocessor's registers together

enum { HEIGHT = 16 * ROWS, WIDTH = 16 * COLUMNS, DEPTH = 128 / sizeof(T) };

struct Tile { T at[ROWS][COLUMNS]; };

#define EACH_OWN(r, c) UNROLLED(r, ROWS) UNROLLED(c, COLUMNS)
__device__ __forceinline__ int row_of(int r) { return threadIdx.x / 16 * ROWS + r; }
__device__ __forceinline__ int column_of(int c) { return threadIdx.x % 16 * COLUMNS + c; }

// The lines of an operand that meet in a tile: rows of the left one, or columns of the right one. `value(line, k)` is
// called for lines from `first` and below `end`. `deep` says that a line's elements are adjacent in memory.
template <class Value> struct Lines {
    Value value;
    int first, end;
    bool deep;
};

template <class Value> __device__ __forceinline__ Lines<Value> lines(int first, Index end, bool deep, Value value) {
    return {value, first, (int)end, deep};
}

// The same for a matrix in memory, with the strides between lines and along them.
__device__ __forceinline__ auto lines(int first, Index end, const S* x, Index between, Index along) {
    return lines(first, end, along == 1, [=](int line, int k) { return x[line * between + k * along]; });
}

// A thread's share of a slab of N lines, on its way from global memory. Adjacent threads read side by side.
template <int N> struct Share {
    enum { SIZE = N * DEPTH / 256 };
    S at[SIZE];

    __device__ __forceinline__ static int line(bool deep, int n) {
        return deep ? threadIdx.x / DEPTH + n * (256 / DEPTH) : threadIdx.x % N;
    }
    __device__ __forceinline__ static int depth(bool deep, int n) {
        return deep ? threadIdx.x % DEPTH : threadIdx.x / N + n * (256 / N);
    }
    // This only starts the loads. Beyond the edge it reads the last element again, so that it needs no branch.
    template <class Value> __device__ __forceinline__ void fetch(const Lines<Value>& x, int start, int end) {
        UNROLLED(n, SIZE)
            at[n] = x.value(lesser(x.first + line(x.deep, n), x.end - 1), lesser(start + depth(x.deep, n), end - 1));
    }
    template <class Value>
    __device__ __forceinline__ void deliver(T (&slab)[DEPTH][N + 4], const Lines<Value>& x, int start, int end) const {
        UNROLLED(n, SIZE) {
            int i = line(x.deep, n), k = depth(x.deep, n);
            slab[k][i] = i < x.end - x.first && k < end - start ? (T)at[n] : (T)0;
        }
    }
};

struct alignas(16) Slabs { T left[DEPTH][HEIGHT + 4], right[DEPTH][WIDTH + 4]; };  // padded to spread over the banks

__device__ inline Slabs& slabs() {
    __shared__ Slabs both;
    return both;
}

__device__ __forceinline__ void multiply_slabs(Tile& tile) {
    const Slabs& slab = slabs();
#pragma unroll (ROWS * COLUMNS > 8 ? 4 : 8)
    for (int k = 0; k < DEPTH; ++k) {
        auto a = *(const Pack<T, ROWS>*)&slab.left[k][row_of(0)];
        auto b = *(const Pack<T, COLUMNS>*)&slab.right[k][column_of(0)];
        EACH_OWN(r, c) tile.at[r][c] += a[r] * b[c];
    }
}

// Add the product over part of the inner axis to a tile. The next slab is fetched while this one is multiplied.
template <class Left, class Right>
__device__ __forceinline__ void multiply(Tile& tile, const Left& left, const Right& right, int start, int end) {
    Slabs& slab = slabs();
    Share<HEIGHT> of_left;
    Share<WIDTH> of_right;
#pragma unroll 1
    for (int next = start;; next += DEPTH) {
        if (next < end) of_left.fetch(left, next, end), of_right.fetch(right, next, end);
        if (next > start) multiply_slabs(tile);
        if (next >= end) return;
        __syncthreads();
        of_left.deliver(slab.left, left, next, end), of_right.deliver(slab.right, right, next, end);
        __syncthreads();
    }
}

// A stack of products, cut into `jobs`. If there are too few tiles to fill the GPU, the inner axis is cut too, into
// `parts` of `run` elements. Such a product needs `partial` elements of scratch memory, and a ticket for each tile.
struct Product { Index rows, columns, depth, parts, run, jobs, partial; };

struct Job {
    int tile, part, stack, row, column;  // the tile starts at this row and column of this matrix of the stack

    __device__ __forceinline__ Job(const Product& p, unsigned job) {
        unsigned parts = p.parts, down = (p.rows + HEIGHT - 1) / HEIGHT, across = (p.columns + WIDTH - 1) / WIDTH;
        unsigned own = job / parts, band = own / across;
        tile = own, part = job % parts, stack = band / down, row = band % down * HEIGHT, column = own % across * WIDTH;
    }
};

// Do a job. `keep(row, column, value)` stores an element of the result.
template <class Left, class Right, class Keep> __device__ __forceinline__ void run(
    const Product& p, const Job& job, const Left& left, const Right& right, Keep keep, T* partials, Ticket* tickets
) {
    Tile tile = {};
    int start = job.part * (int)p.run, parts = p.parts;
    multiply(tile, left, right, start, lesser(start + (int)p.run, (int)p.depth));
    if (parts > 1) {
        typedef Pack<T, COLUMNS> Row;
        Row* rows = (Row*)partials + job.tile * parts * ROWS * 256 + threadIdx.x;
        UNROLLED(r, ROWS) {
            Row own;
            UNROLLED(c, COLUMNS) own.at[c] = tile.at[r][c];
            rows[(job.part * ROWS + r) * 256] = own;
        }
        if (!is_last(tickets + job.tile, parts)) return;
        tile = {};
#pragma unroll 4
        for (int part = 0; part < parts; ++part)
            UNROLLED(r, ROWS) {
                Row other = rows[(part * ROWS + r) * 256];
                UNROLLED(c, COLUMNS) tile.at[r][c] += other[c];
            }
    }
    EACH_OWN(r, c) {
        int row = job.row + row_of(r), column = job.column + column_of(c);
        if (row < p.rows && column < p.columns) keep(row, column, tile.at[r][c]);
    }
}
