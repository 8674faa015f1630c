// Reading and writing by LENGTH arrays of indices. Each walk goes through those arrays first, then through others.

// Add the indexed place to `offset`, or report a bad index and return false.
template <int N> __device__ __forceinline__ bool follow(
    const List<const Index*>& indices, const List<Index>& lengths, const List<Index>& strides,
    const Index (&at)[N], Index& offset, Faults* faults
) {
    for (int k = 0; k < LENGTH; ++k) {
        Index index = indices.at[k][at[k]], length = lengths.at[k];
        if (index < -length || index >= length) {
            report(faults, BAD_INDEX, index, length);
            return false;
        }
        offset += (index < 0 ? index + length : index) * strides.at[k];
    }
    return true;
}

KERNEL take(
    S* out /* walk.size */, const S* x /* strided */, List<const Index*> indices /* strided */,
    List<Index> lengths, List<Index> strides, Walk<LENGTH + 1> walk, Faults* faults
) {
    EACH(i, walk.size) {
        Index at[LENGTH + 1];
        locate(walk, i, at);
        Index offset = at[LENGTH];
        out[i] = follow(indices, lengths, strides, at, offset, faults) ? x[offset] : (S)0;
    }
}

// Before a write. `claims` starts as zeros. Its first element comes to say whether any index is bad, and the other
// `places`, if there are any, the last turn that writes each. `rows` are the strides of those places.
KERNEL claim(
    Index* claims /* 1 + places */, Index places, List<const Index*> indices /* strided */,
    List<Index> lengths, List<Index> rows, Walk<LENGTH> walk, Faults* faults
) {
    EACH(turn, walk.size) {
        Index at[LENGTH], place = 1;
        locate(walk, turn, at);
        if (!follow(indices, lengths, rows, at, place, faults)) claims[0] = 1;
        else if (places) atomicMax((Bits*)claims + place, (Bits)turn);
    }
}

__device__ inline void add_to(Index* sum, Index x) { atomicAdd((Bits*)sum, (Bits)x); }
template <class X> __device__ inline void add_to(X* sum, X x) { atomicAdd(sum, x); }

// The walk goes on through the target, the values and the turns. With any bad index, nothing is written.
// Without `claims`, each block checks all the indices itself, which for a few is quicker than another launch.
KERNEL put(
    S* target /* strided */, const S* values /* strided */, const Index* claims /* 1 + places */, Index places,
    List<const Index*> indices /* strided */, List<Index> lengths, List<Index> strides, List<Index> rows,
    Walk<LENGTH> turns, Walk<LENGTH + 3> walk, Faults* faults
) {
    float bad = 0;
    EACH_IN_BLOCK(turn, claims ? 0 : turns.size) {
        Index at[LENGTH], place = 0;
        locate(turns, turn, at);
        bad += !follow(indices, lengths, rows, at, place, faults);
    }
    if (claims ? claims[0] : block_sum(bad)) return;
    EACH(i, walk.size) {
        Index at[LENGTH + 3];
        locate(walk, i, at);
        Index offset = at[LENGTH];
        if (!follow(indices, lengths, strides, at, offset, faults)) continue;
#if ACCUMULATE
        add_to(target + offset, values[at[LENGTH + 1]]);
#else
        Index place = 1;
        if (!places || (follow(indices, lengths, rows, at, place, faults) && claims[place] == at[LENGTH + 2]))
            target[offset] = values[at[LENGTH + 1]];
#endif
    }
}
