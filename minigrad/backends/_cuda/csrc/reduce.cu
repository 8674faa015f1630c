// The reduction HOW, from S to Out, over any axes of any layout. With two FACTORS, it is that of `x * y`.

#include "reduce.cuh"

KERNEL reduction(
    Out* out /* t.results */, const S* x /* strided */, const S* y /* strided */, Walk<FACTORS> kept,
    Walk<FACTORS> over, double shrink, double divisor, Teams t, T* partials /* t.parts * t.results */, Ticket* tickets
) {
    bool shrunken = HOW == SUM && shrink != 1;  // the terms of a mean, whose sum could overflow
    T factor = (T)shrink;
    auto values_of = [&](Index result) {
        Index start[FACTORS];
        locate(kept, result, start);
        return [&, of_x = x + start[0], of_y = y + start[FACTORS - 1]](Index i) {
            Index at[FACTORS];
            locate(over, i, at);
            if (FACTORS == 2) return (T)((T)of_x[at[0]] * (T)of_y[at[FACTORS - 1]]);
            return shrunken ? (T)((T)of_x[at[0]] * factor) : (T)of_x[at[0]];
        };
    };
    auto keep = [&](Index result, T total) { out[result] = (Out)(shrunken ? (T)(total / (T)divisor) : total); };
    reduce<HOW>(t, values_of, keep, partials, tickets);
}
