"""PyTorch's SummaryWriter, over tensorboardX's encoders.

tensorboardX's own writer is not used: its `flush` leaves events in a queue, and two that start in the same second
overwrite each other's file.
"""

from __future__ import annotations

import os
import socket
import struct
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from tensorboardX import embedding, summary, utils
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from ..._base.pytree import map_leaves
from ..._core import is_tensor
from ...nn import Module
from ...ops._conversion import widened
from ._pytorch_graph import graph

__all__ = ["SummaryWriter"]

_EDGES = 1e-12 * 1.1 ** np.arange(774)  # TensorFlow's, up to 1e20
_BINS = np.concatenate([-_EDGES[::-1], [0], _EDGES])


def _array(values: Any) -> np.ndarray:
    return np.asarray(map_leaves(lambda x: widened(x.detach()).numpy(force=True) if is_tensor(x) else x, values))


def _pixels(images: Any) -> np.ndarray:
    """Bytes, or floats in [0, 1]. tensorboardX would let others wrap round."""
    array = _array(images)
    return array if array.dtype == np.uint8 else array.astype(np.float32).clip(0, 1)


class SummaryWriter:
    """Writes events to `log_dir`, by default a new folder in runs/. Tensors may be on any device and need gradients.

    Each event is in its file when its call returns, so `max_queue` and `flush_secs` have nothing to limit.
    """

    def __init__(
        self, log_dir: str | os.PathLike[str] | None = None, comment: str = "", purge_step: int | None = None,
        max_queue: int = 10, flush_secs: int = 120, filename_suffix: str = "",
    ) -> None:  # fmt: skip
        host = socket.gethostname()
        self.log_dir = log_dir or os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{host}{comment}")
        if "://" in str(self.log_dir):
            raise NotImplementedError(f"SummaryWriter: {log_dir} is not a local folder; write to one, and copy it")
        self._folder = Path(self.log_dir).absolute()
        # TensorBoard reads a run's files in the order of their names.
        self._name = f"events.out.tfevents.{time.time():.6f}.{host}.{os.getpid()}{filename_suffix}"
        self._begun: set[str] = set()
        self._begin("")
        if purge_step is not None:
            self._write("", purge_step, session_log=SessionLog(status=SessionLog.START))

    def _begin(self, run: str) -> None:
        (self._folder / run).mkdir(parents=True, exist_ok=True)
        self._begun.add(run)
        self._write(run, file_version="brain.Event:2")

    def _write(self, run: str, step: Any = None, walltime: float | None = None, **content: Any) -> None:
        """Append an event to the file in a folder inside ours."""
        if run not in self._begun:
            self._begin(run)
        step, walltime = 0 if step is None else int(step), time.time() if walltime is None else walltime
        event = Event(step=step, wall_time=walltime, **content).SerializeToString()
        parts = struct.pack("<Q", len(event)), event
        with open(self._folder / run / self._name, "ab") as file:
            file.write(b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts))

    def _add(self, tag: str, encoded: Any, step: Any, walltime: float | None, run: str = "") -> None:
        encoded.value[0].tag = tag  # tensorboardX would replace its spaces and brackets
        self._write(run, step, walltime, summary=encoded)

    def _add_number(self, tag: str, value: Any, step: Any, walltime: float | None, run: str = "") -> None:
        if (number := _array(value)).size != 1:
            raise ValueError(f"add_scalar: expected one number for {tag!r}, got shape {number.shape}; take its mean")
        self._add(tag, summary.scalar(tag, number), step, walltime, run)

    def get_logdir(self) -> str | os.PathLike[str]:
        """The folder of the events."""
        return self.log_dir

    def add_scalar(
        self, tag: str, scalar_value: Any, global_step: int | None = None, walltime: float | None = None,
        new_style: bool = False,
    ) -> None:  # fmt: skip
        """A point of a curve, as float32. TensorBoard shows both styles alike."""
        self._add_number(tag, scalar_value, global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: dict[str, Any], global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:  # fmt: skip
        """A point of each of several curves in one chart."""
        for tag, value in tag_scalar_dict.items():
            self._add_number(main_tag, value, global_step, walltime, f"{main_tag.replace('/', '_')}_{tag}")

    def add_histogram(
        self, tag: str, values: Any, global_step: int | None = None, bins: Any = "tensorflow",
        walltime: float | None = None, max_bins: int | None = None,
    ) -> None:  # fmt: skip
        """The distribution of some values. `bins` may be anything that `numpy.histogram` takes."""
        edges = _BINS if isinstance(bins, str) and bins == "tensorflow" else bins
        self._add(tag, summary.histogram(tag, _array(values), edges, max_bins), global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: int | None = None, walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:  # fmt: skip
        """An image of bytes, or of floats that are clipped to [0, 1]."""
        self._add(tag, summary.image(tag, _pixels(img_tensor), dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: int | None = None, walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:  # fmt: skip
        """A batch of images, as a grid."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_figure(
        self, tag: str, figure: Any, global_step: int | None = None, close: bool = True, walltime: float | None = None
    ) -> None:
        """A Matplotlib figure, or a list of them, as an image."""
        pixels = utils.figure_to_image(figure, close)
        self.add_image(tag, pixels, global_step, walltime, "NCHW"[-pixels.ndim :])

    def add_text(
        self, tag: str, text_string: str, global_step: int | None = None, walltime: float | None = None
    ) -> None:  # fmt: skip
        """Text, which TensorBoard shows as Markdown."""
        self._add(f"{tag}/text_summary", summary.text(tag, text_string), global_step, walltime)

    def add_pr_curve(
        self, tag: str, labels: Any, predictions: Any, global_step: int | None = None, num_thresholds: int = 127,
        weights: Any = None, walltime: float | None = None,
    ) -> None:  # fmt: skip
        """Precision against recall, from labels of 0 or 1 and the probabilities of 1."""
        weights = None if weights is None else _array(weights)
        curve = summary.pr_curve(tag, _array(labels), _array(predictions), num_thresholds, weights)
        self._add(tag, curve, global_step, walltime)

    def add_hparams(
        self, hparam_dict: dict[str, Any], metric_dict: dict[str, Any], *, run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:  # fmt: skip
        """A run's settings and its results, in a folder of their own."""
        settings = {k: v.item() if is_tensor(v) or isinstance(v, np.generic) else v for k, v in hparam_dict.items()}
        if wrong := [name for name, value in settings.items() if not isinstance(value, int | float | str | None)]:
            raise ValueError(f"add_hparams: {wrong} must be numbers, strings or None; convert them with str()")
        run = run_name or str(time.time())
        for part in summary.hparams(settings, metric_dict):
            self._write(run, global_step, summary=part)
        for tag, value in metric_dict.items():
            self._add_number(tag, value, global_step, None, run)

    def add_graph(
        self, model: Module, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """The ops of one call of the model in eval mode, grouped by layer. The model is left as it was."""
        self._write("", graph_def=graph(model, input_to_model, verbose)[0].SerializeToString())

    def add_embedding(
        self, mat: Any, metadata: Any = None, label_img: Any = None, global_step: int | None = None,
        tag: str = "default", metadata_header: list[str] | None = None,
    ) -> None:  # fmt: skip
        """(N, D) points for the projector, perhaps with a label and a square (C, H, W) image for each."""
        points, images = _array(mat), None if label_img is None else _pixels(label_img)
        if points.ndim != 2 or any(len(each) != len(points) for each in (metadata, images) if each is not None):
            raise ValueError(
                f"add_embedding: expected (N, D) points, and N of any labels or images; got {points.shape}"
            )
        inner = f"{global_step or 0:05}/{quote(tag, safe='')}"
        (folder := self._folder / inner).mkdir(parents=True, exist_ok=True)
        embedding.make_mat(points, str(folder))
        if metadata is not None:
            embedding.make_tsv(metadata.tolist() if is_tensor(metadata) else metadata, str(folder), metadata_header)
        if images is not None:
            embedding.make_sprite(images / 255 if images.dtype == np.uint8 else images, str(folder))
        embedding.append_pbtxt(metadata, images, str(self._folder), inner, global_step or 0, quote(tag, safe=" /"))

    def __getattr__(self, name: str) -> Any:
        hint = "; save it as a file, or use tensorboardX with NumPy arrays" if name.startswith("add_") else ""
        raise AttributeError(f"minigrad's SummaryWriter has no {name}{hint}")

    def flush(self) -> None:
        """Nothing, since no event waits."""

    def close(self) -> None:
        """Nothing, since no file stays open."""

    def __enter__(self) -> SummaryWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
