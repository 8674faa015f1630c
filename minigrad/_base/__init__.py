"""What every layer uses: dtypes, devices, errors and pytrees. It imports nothing else of minigrad."""
