// What every kernel shares. It includes no header, which keeps compiling quick.
//
// Before each file, `launch.Program` defines its types: by habit S is what memory holds and T what arithmetic uses.
// Every kernel loops over the grid, so any number of blocks covers the work. A block is whole warps.

typedef long long Index;
typedef unsigned long long Bits;

#define KERNEL extern "C" __global__ void
#define EACH(i, count) \
    for (Index i = (Index)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (Index)gridDim.x * blockDim.x)
#define EACH_BLOCK(i, count) for (Index i = blockIdx.x; i < (count); i += gridDim.x)
#define EACH_IN_BLOCK(i, count) for (Index i = threadIdx.x; i < (count); i += blockDim.x)

#ifdef __CUDACC__
__device__ inline float from_half(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}
__device__ inline unsigned short to_half(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
__device__ inline unsigned short to_half(double x) {
    unsigned short bits;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
    return bits;
}
#endif

struct Half {
    unsigned short bits;
    Half() = default;
    __device__ explicit Half(double x) : bits(to_half(x)) {}
    template <class X> __device__ explicit Half(X x) : bits(to_half((float)x)) {}
    __device__ operator float() const { return from_half(bits); }
};

struct BFloat {
    unsigned short bits;
    BFloat() = default;
    template <class X> __device__ explicit BFloat(X x) {
        unsigned wide = __float_as_uint((float)x);
        bool nan = (wide & 0x7fffffff) > 0x7f800000;
        bits = nan ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // to nearest, and a tie to even
    }
    __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

// N adjacent elements, which one instruction of up to 128 bits can move.
template <class X, int N> struct alignas(N * sizeof(X) < 16 ? N * sizeof(X) : 16) Pack {
    X at[N];
    __device__ __forceinline__ X operator[](int lane) const { return at[lane]; }
};

#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

template <int N, class X> __device__ __forceinline__ bool holds_pack(const X* at, Index left) {
    return left >= N && (Bits)at % alignof(Pack<X, N>) == 0;
}

// The first N of `left` elements, at any address.
template <int N, class X> __device__ __forceinline__ Pack<X, N> load(const X* from, Index left = N) {
    if (holds_pack<N>(from, left)) return *(const Pack<X, N>*)from;
    Pack<X, N> pack;
    UNROLLED(lane, N) pack.at[lane] = from[lane < left ? lane : 0];
    return pack;
}

template <int N, class X> __device__ __forceinline__ void store(X* to, Pack<X, N> pack, Index left = N) {
    if (holds_pack<N>(to, left)) *(Pack<X, N>*)to = pack;
    else UNROLLED(lane, N) if (lane < left) to[lane] = pack[lane];
}

template <class X> __device__ __forceinline__ X lesser(X a, X b) { return a < b ? a : b; }

// A path through N arrays at once: see walks.py. The axes run from the fastest to the slowest.
template <int N> struct Walk {
    Index size, rank;
    struct { Index length, strides[N]; } axes[RANK];
};

// Where each array holds the element of this step.
template <int N> __device__ __forceinline__ void locate(const Walk<N>& walk, Index step, Index (&at)[N]) {
    Index rest = walk.rank > 1 ? (Bits)step / walk.axes[0].length : 0, place = step - rest * walk.axes[0].length;
    for (int k = 0; k < N; ++k) at[k] = place * walk.axes[0].strides[k];
#pragma unroll 1
    for (int axis = 1; axis < walk.rank; ++axis) {
        step = rest;
        rest = axis + 1 < walk.rank ? (Bits)step / walk.axes[axis].length : 0;
        place = step - rest * walk.axes[axis].length;
        for (int k = 0; k < N; ++k) at[k] += place * walk.axes[axis].strides[k];
    }
}

// A list that travels in the kernel's arguments, and so needs no upload.
template <class X> struct List { X at[LENGTH]; };

// The place of element `i` in array `t`, of several taken end to end. The unused ends are 0.
__device__ __forceinline__ Index find(const List<Index>& ends, Index i, int& t) {
    t = 0;
    for (int high = LENGTH - 1; t < high;) {
        int middle = (t + high) / 2;
        if (ends.at[middle] && ends.at[middle] <= i) t = middle + 1;
        else high = middle;
    }
    return t ? i - ends.at[t - 1] : i;
}

// A number that can change between the runs of a graph, which freezes its arguments. There it is read from `at`.
template <class X> struct Fresh {
    X value;
    const X* at;
    __device__ __forceinline__ operator X() const { return at ? *at : value; }
};

// The first fault since the host last looked: see faults.py.
enum { BAD_INDEX = 1, BAD_LABEL, ZERO_DIVISOR, UNMET };
struct Faults { Bits kind; Index value, limit; };

__device__ inline void report(Faults* faults, Bits kind, Index value, Index limit) {
    if (atomicCAS(&faults->kind, (Bits)0, kind) == 0) faults->value = value, faults->limit = limit;
}

// The sum, or the largest, of one value from each thread of the block. Every thread calls it, and gets the result.
template <bool largest, class X> __device__ X across_block(X value) {
    __shared__ X of_warp[32];
    for (int lanes = 16; lanes; lanes /= 2) {
        X other = __shfl_xor_sync(0xffffffffu, value, lanes);
        value = largest ? fmax(value, other) : value + other;
    }
    if (blockDim.x == 32) return value;
    __syncthreads();  // slower warps may still be reading the last call's values
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / 32; ++warp)
        value = largest ? fmax(value, of_warp[warp]) : value + of_warp[warp];
    return value;
}
template <class X> __device__ X block_sum(X value) { return across_block<false>(value); }
template <class X> __device__ X block_max(X value) { return across_block<true>(value); }

// Whether this block is the last of `blocks` to get here, and so sees what they all wrote. Every thread calls it.
// A ticket is a counter that is 0 between launches. Whichever block is last adds the others' sums in a fixed order.
typedef unsigned Ticket;

__device__ inline bool is_last(Ticket* ticket, Index blocks) {
    __shared__ bool last;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicAdd(ticket, 1u) == blocks - 1;
        if (last) *ticket = 0;
        __threadfence();
    }
    __syncthreads();
    return last;
}

// See Backend.random.
__device__ inline Bits random_bits(Bits key, Index i) {
    Bits bits = key + (Bits)i * 0x9E3779B97F4A7C15ull;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ull;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBull;
    return bits ^ bits >> 31;
}

// Whether dropout keeps element `i`.
__device__ inline bool is_kept(Bits key, Index i, float p) {
    return (float)(unsigned)(random_bits(key, i) >> 40) * (1.0f / 16777216) >= p;
}
