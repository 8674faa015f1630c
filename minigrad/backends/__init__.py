"""Arrays and kernels for each device. Nothing here knows of gradients."""
