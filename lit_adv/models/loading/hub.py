"""Why a model did not load, in words that name the cause. Each hub client buries it under errors of its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.error import HTTPError

from huggingface_hub import constants

from lit_adv.core.errors import InputError, RunError, first_line, is_out_of_memory

_LOG_IN = "log in with 'hf auth login' or set HF_TOKEN"
_REPLIES = {
    401: f"The repository is missing, private or gated, or your token is invalid. Check the name, and {_LOG_IN}.",
    403: "Access is forbidden. Accept the model's terms on its page, and use a token that may read it.",
    404: "There is no such repository or file. Check the name.",
    429: f"That is its rate limit. Wait a few minutes, or {_LOG_IN}.",
}
_UNREACHABLE = {"ConnectError", "ConnectTimeout", "ReadTimeout", "ProxyError", "ConnectionError", "URLError"}

# Some mirrors ask for a timeout of years, and the Hub's client cannot connect under one of more than 24 days.
_DAY = 86_400
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY)
constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _DAY)


@contextmanager
def load_errors(name: str) -> Iterator[None]:
    """Turn whatever a library raises while it fetches or reads a model into one message."""
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise RunError(f"The memory ran out while {name} was loading.") from error
        raise InputError(f"Could not fetch or read the weights of {name}: {why_not_loaded(error)}") from error


def why_not_loaded(error: BaseException) -> str:
    chain = list(_causes(error))
    kinds = {kind.__name__ for each in chain for kind in type(each).__mro__}
    for each in chain:
        status = each.code if isinstance(each, HTTPError) else getattr(getattr(each, "response", 0), "status_code", 0)
        if status >= 400:
            advice = _REPLIES.get(status, "Try again later." if status >= 500 else first_line(each))
            return f"the server replied {status}. {advice}"
    if "OfflineModeIsEnabled" in kinds or ("LocalEntryNotFoundError" in kinds and constants.HF_HUB_OFFLINE):
        return "offline mode is on (HF_HUB_OFFLINE), and it is not in the cache."
    if kinds & _UNREACHABLE:
        return f"{first_line(chain[-1]).rstrip('.')}. The server cannot be reached. Are you offline?"
    return first_line(error)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
