// How a window slides along one axis of an image: see `Window`.
struct Axis { Index length, taps, stride, padding, dilation, places; };
