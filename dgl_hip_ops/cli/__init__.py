"""python -m dgl_hip_ops {demo,doctor,report,run}. Each command imports what it needs only when it runs."""

import argparse
import sys
from pathlib import Path

from dgl_hip_ops import __version__
from dgl_hip_ops.errors import InputError, StrictModeError

_RUN_USAGE = "python -m dgl_hip_ops run [--fuse] [--capture] (SCRIPT | -m MODULE) [ARGUMENT ...]"


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m dgl_hip_ops", description="DGL on AMD and NVIDIA GPUs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="train GraphSAGE on a synthetic graph, or on yours")
    demo.add_argument(
        "--data", type=Path, metavar="FILE.npz", help="with src, dst, feat, label, train_idx and test_idx"
    )
    demo.add_argument("--steps", type=_positive, default=200, help="mini-batches to train on (default: %(default)s)")
    demo.add_argument("--seed", type=int, default=0)
    doctor = commands.add_parser("doctor", help="check the set-up, and every kernel on this GPU")
    doctor.add_argument("--json", action="store_true", help="print a report to attach to a bug")
    report = commands.add_parser("report", help="run the doctor and a short benchmark, and write a file for an issue")
    report.add_argument(
        "--out", type=Path, default="dgl_hip_ops-report.json", metavar="FILE", help="(default: %(default)s)"
    )
    commands.add_parser("run", help="run a script or -m module with the plugin on; --fuse and --capture add those")
    return parser


def _carry_out(options: argparse.Namespace) -> int:
    if options.command == "doctor":
        from dgl_hip_ops.cli.doctor import doctor

        return doctor(options.json)
    if options.command == "report":
        from dgl_hip_ops.cli.report import report

        return report(options.out)
    from dgl_hip_ops.cli.demo import demo

    demo(options.data, options.steps, options.seed)
    return 0


def main() -> int:
    if sys.argv[1:2] == ["run"]:  # all that follows is the program's, options too
        from dgl_hip_ops.cli.run import OPTIONS, run

        if (is_bare := set(sys.argv[2:]) <= OPTIONS.keys()) or sys.argv[2:] in (["-h"], ["--help"]):
            print(f"usage: {_RUN_USAGE}")
            return 2 if is_bare else 0
        run(sys.argv[2:])
    try:
        return _carry_out(_parser().parse_args())
    except (ImportError, InputError, StrictModeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
