"""The requests that are dumped: which they are, the ids that their users know, and their numbers as sequences."""

import hashlib
import itertools
import re
from dataclasses import dataclass
from typing import Any

_IS_SAMPLE = "ringdump_is_sample"


def mark_as_sample(parameters: Any, *arguments: object) -> None:
    """In the front end. A worker could not otherwise tell the id of one of n samples from a user's id like "0_a"."""
    parameters.extra_args = (parameters.extra_args or {}) | {_IS_SAMPLE: True}


def given_id(internal: str, parameters: Any, is_randomised: bool) -> str:
    """vLLM adds eight random digits to the user's id, and puts each sample's index before that."""
    if _IS_SAMPLE in (getattr(parameters, "extra_args", None) or ()):
        internal = re.sub(r"\A\d+_", "", internal)
    return re.sub(r"-[0-9a-f]{8}\Z", "", internal) if is_randomised else internal


def is_chosen(given: str, one_in: int) -> bool:
    digest = hashlib.blake2b(given.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, "little") % one_in == 0


@dataclass
class Request:
    sequence: int
    id: str
    asks_for_logprobs: bool
    embedded: int  # So many of its first rows were given as embeddings, and have no token.
    listed: int = 0  # The run has the tokens before this position.


class Requests:
    def __init__(self, one_in: int, is_randomised: bool) -> None:
        self.one_in, self.is_randomised = one_in, is_randomised
        self.chosen: dict[str, Request] = {}  # By vLLM's internal id.
        self.sequences = itertools.count()

    def follow(self, scheduled: Any) -> None:
        """Every rank hears the same from the scheduler. The newer runner is told of a resumed request as a new one."""
        for internal in scheduled.finished_req_ids:
            self.chosen.pop(internal, None)
        for new in scheduled.scheduled_new_reqs:
            given = given_id(new.req_id, new.sampling_params, self.is_randomised)
            if new.req_id not in self.chosen and is_chosen(given, self.one_in):
                self.chosen[new.req_id] = Request(
                    sequence=next(self.sequences),
                    id=given,
                    asks_for_logprobs=getattr(new.sampling_params, "logprobs", None) not in (None, -1),
                    embedded=0 if new.prompt_embeds is None else len(new.prompt_embeds),
                )
