"""The worker's memory stays within its budget."""

import numpy as np
import torch

from cascadewarp.worker.messages import Message
from cascadewarp.worker.session import Session

MEGABYTE = 2**20


def use(session, *keys):
    """One request, on studies of a megabyte each."""
    for key in session.missing(keys):
        arrays = {"image": np.ones((64, 64, 64), np.float32), "image.grid": np.eye(4)}
        session.supply(Message("supply", {"key": key, "tags": {}}, arrays))
    studies = [session.study(key, "image") for key in keys]
    session.trim()
    return studies


def test_the_least_recently_used_go_first_and_prepared_forms_count():
    session = Session(budget_bytes=int(3.5 * MEGABYTE))
    (first,) = use(session, "a")
    for key in "bcad":
        use(session, key)
    assert session.missing("abcd") == ["b"]
    first.prepared("form", lambda: [torch.zeros(2 * MEGABYTE, dtype=torch.uint8)])
    assert use(session, "a") == [first]
    assert session.missing("abcd") == ["b", "c", "d"]


def test_what_one_request_needs_stays_even_beyond_the_budget():
    session = Session(budget_bytes=MEGABYTE)
    use(session, "a", "b", "c")
    assert session.missing("abc") == []
