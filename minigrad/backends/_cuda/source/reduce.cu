// The reduction HOW, from S to Out, over any axes of any layout.

#include "reduce.cuh"

KERNEL reduction(
    Out* out /* t.results */, const S* x /* strided */, Walk<1> kept, Walk<1> over,
    Teams t, T* partials /* t.parts * t.results */, Ticket* tickets
) {
    auto values_of = [&](Index result) {
        Index start[1];
        locate(kept, result, start);
        return [&, first = x + start[0]](Index i) {
            Index at[1];
            locate(over, i, at);
            return (T)first[at[0]];
        };
    };
    reduce<HOW>(t, values_of, [&](Index result, T total) { out[result] = (Out)total; }, partials, tickets);
}
