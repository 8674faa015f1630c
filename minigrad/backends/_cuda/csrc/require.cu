// See Backend.require. `error` is the number by which the host knows what to raise.
KERNEL require(const S* holds /* count */, Index count, Index error, Faults* faults) {
    EACH(i, count) if (!holds[i]) report(faults, UNMET, error, 0);
}
