"""Matplotlib figures. They do not use pyplot, so they need no display and leave no global state."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

DOMAIN_COLORS = {"source": "#2a6fbb", "target": "#e07b20"}
FILE_FORMATS = ("png", "pdf")
CURVES = {
    "divergence": "Training divergence d",
    "target_accuracy": "Target accuracy (evaluation only)",
    "source_loss": "Source cross-entropy",
    "source_accuracy": "Source validation accuracy",
}
History = Sequence[Mapping[str, Any]]


def make_palette(count: int) -> list[str]:
    """Return `count` distinguishable hex colors."""
    if count <= 20:
        return [to_hex(colormaps["tab10" if count <= 10 else "tab20"](i)) for i in range(count)]
    return [to_hex(colormaps["turbo"](0.03 + 0.94 * (i * 0.618034 % 1))) for i in range(count)]


def _escape_mathtext(text: str) -> str:
    """Escape dollar signs, which matplotlib would parse as mathtext."""
    return text.replace("$", r"\$")


def _style_axes(axes: Axes, title: str) -> None:
    axes.set_title(_escape_mathtext(title), loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)


def plot_training_curves(histories: Mapping[str, History], title: str = "", keys: Sequence[str] = ()) -> Figure:
    """Plot one panel for each statistic in `keys`, with one line for the last stage of each history."""
    keys = keys or list(CURVES)[:2]
    figure = Figure(figsize=(5 * len(keys), 3.6 + 0.2 * (len(histories) // 3)), layout="constrained")
    lines = {}
    for key, axes in zip(keys, figure.subplots(1, len(keys), squeeze=False)[0], strict=True):
        for color, (name, history) in zip(make_palette(len(histories)), histories.items(), strict=True):
            records = (record for record in history if record["stage"] == history[-1]["stage"])
            if points := [(record["step"], record[key]) for record in records if record.get(key) is not None]:
                marker = "." if len(points) < 15 else ""
                (lines[name],) = axes.plot(*zip(*points, strict=True), color=color, marker=marker)
        if key == "divergence" and max(map(abs, axes.get_ylim())) > 20:
            axes.set_yscale("symlog", linthresh=0.1)
            axes.autoscale_view()
        _style_axes(axes, f"{title}: {CURVES[key]}" if title else CURVES[key])
        axes.set_xlabel("step")
        axes.grid(alpha=0.25)
    if len(histories) > 1 and lines:
        labels = [_escape_mathtext(name) for name in lines]
        figure.legend(list(lines.values()), labels, loc="outside lower center", ncols=2 * len(keys), frameon=False)
    return figure


def embed_jointly(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return a joint t-SNE embedding (N_s + N_t, 2) of `source` (N_s, D) and `target` (N_t, D).

    Separate embeddings would have unrelated axes, and could not show the domain shift.
    """
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    pooled = np.concatenate([source, target])
    reduced = PCA(min(50, *pooled.shape), random_state=0).fit_transform(pooled)
    perplexity = min(30, (len(pooled) - 1) / 3)
    return TSNE(perplexity=perplexity, max_iter=400, angle=0.8, init="random", random_state=0).fit_transform(reduced)


def plot_embedding(points: np.ndarray, is_target: np.ndarray, point_colors: Sequence[str], title: str) -> Figure:
    """Plot `points` (N, 2), with circles for the source and triangles where `is_target` (N,) is true."""
    figure = Figure(figsize=(3.2, 3.2), layout="constrained")
    axes = figure.subplots()
    color_array = np.array(point_colors)
    for name, mask, marker in (("source", ~is_target, "o"), ("target", is_target, "^")):
        x, y = points[mask].T
        axes.scatter(x, y, c=color_array[mask], s=8, marker=marker, linewidths=0, alpha=0.75, label=name)
    _style_axes(axes, title)
    axes.set_axis_off()
    return figure


def encode_figure(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format=file_format, dpi=150)
    return content.getvalue()
