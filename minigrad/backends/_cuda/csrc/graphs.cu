// How a captured graph meets each run: see graphs.py.

KERNEL fill_table(Index* table /* strided */, List<Index> words, Index first, Index count) {
    EACH(i, count) table[first + i] = words.at[i];
}

struct alignas(16) Chunk { Bits low, high; };

// Copies `lengths.at[t]` bytes between the address `ours.at[t]` and that in row `rows.at[t]` of the table.
KERNEL exchange(
    const Index* table /* strided */, List<Index> rows, List<Index> ours, List<Index> lengths, List<Index> ends,
    Index count, Index inwards
) {
    EACH(i, count) {
        int t;
        Index at = find(ends, i, t) * sizeof(Chunk), left = lengths.at[t] - at;
        Index here = ours.at[t] + at, there = table[rows.at[t]] + at;
        char *to = (char*)(inwards ? here : there), *from = (char*)(inwards ? there : here);
        if (left >= sizeof(Chunk) && (here | there) % sizeof(Chunk) == 0) *(Chunk*)to = *(Chunk*)from;
        else for (int k = 0; k < sizeof(Chunk) && k < left; ++k) to[k] = from[k];
    }
}
