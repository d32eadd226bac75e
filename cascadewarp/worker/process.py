"""The worker's loop: `python -m cascadewarp.worker`.

It speaks over its standard input and output, and ends as soon as its input closes, so it never outlives the host.
After a greeting line, both sides send the messages of `messages.py`. The worker's first is `ready`; if it ends
before that, PyTorch did not load.

    host -> worker   register {options, transform_only}, one of the jobs in `jobs.py`, cancel
    worker -> host   device {name}, progress {fraction, stage}, and last one of
                     result, refused {text}, error {text, details}, canceled
"""

import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import cascadewarp
from cascadewarp.hardware.runtime import tune_runtime
from cascadewarp.worker.messages import GREETING, Message, take_image, transform_arrays

OLDEST_TORCH = "2.2"
_INPUTS = ("fixed", "moving", "fixed_mask", "moving_mask")
_OUTPUTS = {"warped": "Warping the image", "jacobian": "Computing the Jacobian", "subtraction": "Subtracting"}
_REGISTRATION_SHARE = 0.75  # of the progress bar; the outputs take the rest


class _CanceledError(Exception):
    pass


def main() -> None:
    tune_runtime()
    incoming, outgoing = _take_standard_streams()
    outgoing.write(b"\n%s%d\n" % (GREETING, os.getpid()))
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    canceled = threading.Event()
    threading.Thread(target=_listen, args=(incoming, requests, canceled), daemon=True).start()

    import torch

    found, needed = ([int(part) for part in version.split(".")[:2]] for version in (torch.__version__, OLDEST_TORCH))
    if found < needed:
        sys.exit(f"version {torch.__version__} is older than {OLDEST_TORCH}")
    Message("ready").write(outgoing)

    def send(message: Message) -> None:
        if canceled.is_set():
            raise _CanceledError
        message.write(outgoing)

    while True:
        try:
            _serve(requests.get(), send)
        except _CanceledError:
            Message("canceled").write(outgoing)
        except cascadewarp.InputError as error:
            Message("refused", {"text": str(error)}).write(outgoing)
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            Message("error", {"text": text, "details": traceback.format_exc()}).write(outgoing)
        torch.cuda.empty_cache()


def _take_standard_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Private copies of the pipes: a stray print would corrupt a message, and on Windows a pending read of the
    standard input blocks the loading of libraries."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return incoming, outgoing


def _listen(incoming: IO[bytes], requests: queue.SimpleQueue[Message], canceled: threading.Event) -> None:
    try:
        while True:
            message = Message.read(incoming)
            if message.kind == "cancel":
                canceled.set()
            else:
                canceled.clear()
                requests.put(message)
            del message  # an idle worker holds no images
    except (EOFError, OSError):
        os._exit(0)
    except Exception:
        traceback.print_exc()
        os._exit(1)


def _serve(request: Message, send: Callable[[Message], None]) -> None:
    if request.kind == "register":
        _register(request, send)
    else:
        from cascadewarp.worker import jobs

        send(jobs.run(request))


def _register(request: Message, send: Callable[[Message], None]) -> None:
    def report(fraction: float, stage: str) -> None:
        send(Message("progress", {"fraction": float(fraction), "stage": stage}))

    from cascadewarp.hardware.devices import choose_device, describe_device
    from cascadewarp.quality.report import provenance

    options = request.values["options"]
    images: dict[str, Any] = {name: take_image(request.arrays, name) for name in _INPUTS if name in request.arrays}
    device = choose_device(options.get("device", "auto"), images["fixed"].GetDimension())
    send(Message("device", {"name": describe_device(device)}))
    result = cascadewarp.register(
        **images, **options, progress=lambda fraction, stage: report(_REGISTRATION_SHARE * fraction, stage)
    )

    import SimpleITK as sitk

    arrays = transform_arrays(result.transform)
    outputs = {}  # the arrays are views, valid while these images live
    for index, (name, stage) in enumerate(() if request.values.get("transform_only") else _OUTPUTS.items()):
        report(_REGISTRATION_SHARE + (1 - _REGISTRATION_SHARE) * index / len(_OUTPUTS), stage)
        outputs[name] = getattr(result, name)
        if outputs[name] is not None:
            arrays[name] = sitk.GetArrayViewFromImage(outputs[name])
    facts = provenance(result.report, Path(options["weights"]) if options.get("weights") else None)
    facts["masks"] = [side for side in ("fixed", "moving") if f"{side}_mask" in images]
    send(Message("result", {"report": result.report | facts}, arrays))
