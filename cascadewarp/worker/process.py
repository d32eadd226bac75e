"""The worker's loop: `python -m cascadewarp.worker`.

It speaks over its standard input and output, and ends as soon as its input closes, so it never outlives the host.
After a greeting line, both sides send the messages of `messages.py`. The worker's first is `ready`; if it ends
before that, PyTorch did not load.

    host -> worker   one of the jobs in `jobs.py`; and, with no answer, supply {key}, forget, cancel
    worker -> host   device {name}, progress {fraction, stage}, and last one of
                     result, missing {keys}, refused {text}, error {text, details}, canceled
"""

import gc
import os
import queue
import sys
import threading
import traceback
from typing import IO

import cascadewarp
from cascadewarp.hardware.runtime import tune_runtime
from cascadewarp.worker.messages import GREETING, Message

OLDEST_TORCH = "2.2"


class _CanceledError(Exception):
    pass


def main() -> None:
    tune_runtime()
    incoming, outgoing = _take_standard_streams()
    outgoing.write(b"\n%s%d\n" % (GREETING, os.getpid()))
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    canceled = threading.Event()
    threading.Thread(target=_listen, args=(incoming, requests, canceled), daemon=True).start()

    gc.disable()  # what the imports make lives for good, and each pass over it would take a tenth of a second
    import torch

    found, needed = ([int(part) for part in version.split(".")[:2]] for version in (torch.__version__, OLDEST_TORCH))
    if found < needed:
        # Said before the exit begins, since the host stops listening as soon as the pipe closes.
        print(f"version {torch.__version__} is older than {OLDEST_TORCH}", file=sys.stderr, flush=True)
        sys.exit(1)
    from cascadewarp.worker import jobs
    from cascadewarp.worker.session import Session

    gc.freeze()
    gc.enable()
    Message("ready").write(outgoing)

    def send(message: Message) -> None:
        if canceled.is_set():
            raise _CanceledError
        message.write(outgoing)

    session = Session()

    def serve(message: Message) -> None:
        if message.kind == "supply":
            session.supply(message)
        elif message.kind == "forget":
            session.clear()
        else:
            jobs.run(message, session, send)

    while True:
        try:
            serve(requests.get())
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
            del message  # or the session could not let go of its images
    except (EOFError, OSError):
        os._exit(0)
    except Exception:
        traceback.print_exc()
        os._exit(1)
