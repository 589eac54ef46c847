"""The whole comparison with YOLO: miss rates, speed and both plots. The figures are printed as one JSON object."""

import argparse
import json
from pathlib import Path

import accuracy
import speed
from matplotlib.figure import Figure

import passerby
from passerby.runtime.bundle import SHIPPED
from passerby_models.data.readers import read_labels
from passerby_models.evaluation.miss_rate import evaluate
from passerby_models.evaluation.plot import plot


def plot_trade_off(milliseconds: dict[str, float], miss_rates: dict[str, float], path: Path) -> None:
    figure = Figure(figsize=(8.5, 5), layout="constrained")
    axes = figure.subplots()
    points = {name: (milliseconds[name], rate) for name, rate in miss_rates.items() if name in milliseconds}
    scaled = sorted(point for name, point in points.items() if name == SHIPPED[0] or name.startswith("min_height"))
    axes.plot(*zip(*scaled, strict=True), ".-", color="C0", label=f"{SHIPPED[0]}, by min_height")
    for name, point in points.items():
        if not name.startswith("min_height"):
            axes.plot(*point, "s" if name in accuracy.PEERS else "o", markersize=9, label=name)
        else:
            axes.annotate(name.partition("=")[2], point, (4, 4), textcoords="offset points", color="C0")
    axes.set(xlabel="milliseconds for a 640x480 JPEG", ylabel="miss rate on streets (%)", xlim=(0, None))
    axes.grid(color="0.85")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    speed.add_arguments(parser)
    parser.add_argument("--val", type=Path, help="held-out labels, to count false alarms and recall by pose on")
    parser.add_argument("--plots", type=Path, default=Path("docs/images"), help="default: %(default)s")
    args = parser.parse_args()

    timings, curves = speed.measure(args.data, args.peer, args.seconds), accuracy.curves(args.data)
    streets, default = read_labels(args.data / "streets/labels.json"), passerby.Detector()
    scaled = {
        f"min_height={height}": round(evaluate(streets, accuracy.run(default, streets, height))["all"].miss_rate, 2)
        for height in speed.MIN_HEIGHTS
    }
    trust = {name: accuracy.trust(passerby.Detector(name), streets) for name in SHIPPED}
    if args.val:
        val = read_labels(args.val)
        for name in SHIPPED:
            trust[name]["false_alarms"] = accuracy.false_alarm_share(passerby.Detector(name), val)
        trust["recall_by_pose"] = accuracy.recall_by_pose(default, val)
    rates = {
        name: {who: {key: round(curve.miss_rate, 2) for key, curve in own.items()} for who, own in by_who.items()}
        for name, by_who in curves.items()
    }
    print(json.dumps({**timings, **rates, "streets_by_min_height": scaled, "confidence": trust}, indent=1))

    args.plots.mkdir(parents=True, exist_ok=True)
    overall = {who: own["all"] for who, own in curves["streets"].items()}
    plot(overall, args.plots / "miss-rate.png", "streets, people from 20 px")
    miss_rates = {who: curve.miss_rate for who, curve in overall.items()} | scaled
    plot_trade_off(timings["640x480_ms"], miss_rates, args.plots / "speed.png")


if __name__ == "__main__":
    main()
