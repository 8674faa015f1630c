// Reductions in a fixed order. reduce.py plans them.

enum { SUM, PROD, MAX, MIN };

template <int how> __device__ __forceinline__ T combine(T a, T b) {
    if (how == SUM) return (T)(a + b);
    if (how == PROD) return (T)(a * b);
    return (how == MAX ? a > b : a < b) || a != a ? a : b;
}

// Each of `results` reduces `length` values. It is cut into `parts`, and a team of threads does a part. A block's teams
// work on neighbouring results. A team's threads stand `spacing` apart: 1, or the number of teams in a block, whichever
// reads adjacent memory. Teams and blocks are powers of two in size.
struct Teams { Index results, length, parts, team, spacing; };

// One thread's share: every `step`th value. Loads go four at a time, and runs are short so that sums do not drift.
template <int how, class Values>
__device__ __forceinline__ T reduce_share(Values value, Index i, Index step, Index end, T neutral) {
    T total = neutral;
    while (i < end) {
        T run = neutral;
#pragma unroll 1
        for (int turn = 0; turn < 64 && i < end; ++turn, i += 4 * step) {
            T x[4];
            UNROLLED(k, 4) x[k] = value(i + k * step < end ? i + k * step : i);
            UNROLLED(k, 4) if (i + k * step >= end) x[k] = neutral;
            run = combine<how>(run, combine<how>(combine<how>(x[0], x[1]), combine<how>(x[2], x[3])));
        }
        total = combine<how>(total, run);
    }
    return total;
}

// Every thread of the block calls it. Each team's first member gets the team's result.
template <int how> __device__ T across_team(T total, int member, int team, int spacing) {
    __shared__ T totals[256];
    for (int half = team / 2; half; half /= 2) {
        if (member >= half && member < 2 * half) totals[threadIdx.x] = total;
        __syncthreads();
        if (member < half) total = combine<how>(total, totals[threadIdx.x + half * spacing]);
    }
    if (team > 1) __syncthreads();  // the next call writes what this one reads
    return total;
}

// `values_of(result)` is a function from a place to a value, and `keep(result, total)` stores a result.
template <int how, class ValuesOf, class Keep>
__device__ __forceinline__ void reduce(const Teams& t, ValuesOf values_of, Keep keep, T* partials, Ticket* tickets) {
    int team = t.team, teams = blockDim.x / team, me = threadIdx.x;
    int member = t.spacing == 1 ? me % team : me / teams, slot = t.spacing == 1 ? me / team : me % teams;
    EACH_BLOCK(job, (t.results + teams - 1) / teams * t.parts) {
        Index group = job / t.parts, part = job % t.parts, result = group * teams + slot;
        bool present = result < t.results;
        auto value = values_of(present ? result : 0);
        T neutral = how >= MAX ? value(0) : (T)(how == PROD);
        T total = reduce_share<how>(value, part * team + member, t.parts * team, present ? t.length : 0, neutral);
        total = across_team<how>(total, member, team, t.spacing);
        if (t.parts > 1) {
            if (present && member == 0) partials[part * t.results + result] = total;
            if (!is_last(tickets + group, t.parts)) continue;
            auto of_part = [&](Index part) { return partials[part * t.results + result]; };
            total = reduce_share<how>(of_part, member, team, present ? t.parts : 0, neutral);
            total = across_team<how>(total, member, team, t.spacing);
        }
        if (present && member == 0) keep(result, total);
    }
}
