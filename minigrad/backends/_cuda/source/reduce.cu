// Reductions from S to Out, in a fixed order.

enum { SUM, PROD, MAX, MIN };

__device__ inline T combine(Index how, T a, T b) {
    if (how == SUM) return (T)(a + b);
    if (how == PROD) return (T)(a * b);
    return (how == MAX ? a > b : a < b) || a != a ? a : b;
}

// A job is one part of one result, and a team of threads does it. Teams and blocks are powers of two in size.
// A team's threads stand `spacing` apart: 1, or the number of teams in a block, whichever reads adjacent memory.
KERNEL reduce(
    Out* out /* parts * kept.size */, const S* x /* strided */, Walk<1> kept, Walk<1> over,
    Index how, Index parts, Index team, Index spacing
) {
    __shared__ T totals[256];
    int teams = blockDim.x / (int)team, me = threadIdx.x;
    int member = spacing == 1 ? me % (int)team : me / teams, slot = spacing == 1 ? me / (int)team : me % teams;
    Index jobs = parts * kept.size;
    EACH_BLOCK(round, (jobs + teams - 1) / teams) {
        Index job = round * teams + slot, start[1], at[1];
        T total = (T)(how == PROD);
        if (job < jobs) {
            locate(kept, job % kept.size, start);
            if (how >= MAX) total = (T)x[start[0]];
            for (Index i = job / kept.size * team + member; i < over.size; i += parts * team) {
                locate(over, i, at);
                total = combine(how, total, (T)x[start[0] + at[0]]);
            }
        }
        for (int half = (int)team / 2; half; half /= 2) {
            if (member >= half && member < 2 * half) totals[me] = total;
            __syncthreads();
            if (member < half) total = combine(how, total, totals[me + half * spacing]);
        }
        if (job < jobs && member == 0) out[job] = (Out)total;
        if (team > 1) __syncthreads();  // the next round writes what this one reads
    }
}
