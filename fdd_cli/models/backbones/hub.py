"""Fetch model files from the Hugging Face hub: without any request if cached, and with a timeout otherwise."""

import logging
from collections.abc import Sequence
from pathlib import Path

from fdd_cli.utils.errors import FddError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_error


def fetch_hub_file(model_id: str, filenames: Sequence[str], remedy: str = "") -> Path:
    """Return the local path of the first of `filenames` that exists in `model_id`, which is `OWNER/NAME[@REVISION]`.

    `remedy` is added to the error that is raised if the download fails.
    """
    import huggingface_hub as hub

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    repository, _, revision = model_id.partition("@")
    revision = revision or "main"
    try:
        for filename in filenames:
            if isinstance(cached := hub.try_to_load_from_cache(repository, filename, revision=revision), str):
                return Path(cached)
        log_info(f"Downloading {filenames[0]} of {repository} from {hub.constants.ENDPOINT}.")
        for filename in filenames:
            url = hub.hf_hub_url(repository, filename, revision=revision)
            try:
                # hf_hub_download retries an unresponsive server for minutes. This request is sent once.
                hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            except hub.errors.RemoteEntryNotFoundError:
                continue
            return Path(hub.hf_hub_download(repository, filename, revision=revision))
        cause = "the repository has no such file"
    except Exception as error:  # The hub and its HTTP client each have their own errors.
        cause = f"{type(error).__name__}: {format_error(error)}"
    raise FddError(
        f"Could not download {filenames[0]} of {repository} ({cause}). Check the name and the network, or run "
        f"`hf download {repository}` on another machine and copy its Hugging Face cache here. {remedy}".strip()
    )
