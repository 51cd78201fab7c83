"""A citation names its source by its position among all of that kind in the request, so a cut changes its meaning."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from proxy.messages.attachments import Source
from proxy.messages.codec import Json

Mend = Callable[[Json], Json | None]  # gives a citation as it should be, or None to drop it

INDEX_FIELDS = {"document_index": "document", "search_result_index": "search_result"}


class Numbering:
    """The sources of some messages, as the API numbers them."""

    def __init__(self, sources: Iterable[Source] = ()) -> None:
        self._by_kind: dict[str, list[Source]] = defaultdict(list)
        self._copies: dict[Source, list[int]] = defaultdict(list)
        self._latest_at_url: dict[str | None, Source] = {}
        self.add(sources)

    def add(self, sources: Iterable[Source]) -> None:
        for source in sources:
            self._copies[source].append(len(self._by_kind[source.kind]))
            self._by_kind[source.kind].append(source)
            self._latest_at_url[source.url] = source

    def translate(self, citation: Json, to: "Numbering") -> Json | None:
        """A citation that goes by this numbering, in another. None if its source is not there."""
        for field, kind in INDEX_FIELDS.items():
            if isinstance(index := citation.get(field), int) and index >= 0:
                moved = self._move(kind, index, to)
                return None if moved is None else citation | {field: moved}
        # A web citation has no index that we can read, and needs the search that found its page.
        if citation.get("type") == "web_search_result_location":
            source = self._latest_at_url.get(str(citation.get("url")))
            return None if source and not to._copies.get(source) else citation
        return citation

    def _move(self, kind: str, index: int, to: "Numbering") -> int | None:
        sources = self._by_kind[kind]
        if index >= len(sources):  # one that the reply fetches for itself, which follows all the others
            return index - len(sources) + len(to._by_kind[kind])
        ours, theirs = self._copies[sources[index]], to._copies.get(sources[index])
        # Cuts take the oldest, so copies of one source are paired from the newest back.
        return theirs[max(ours.index(index) - len(ours), -len(theirs))] if theirs else None


def cites(block: Json) -> bool:
    """A document has `citations` too, as a switch."""
    return isinstance(citations := block.get("citations"), list) and bool(citations)


def mended(block: Json, mend: Mend) -> Json:
    if not cites(block):
        return block
    given = (mend(citation) if isinstance(citation, dict) else citation for citation in block["citations"])
    if staying := [citation for citation in given if citation is not None]:
        return block | {"citations": staying}
    return {key: value for key, value in block.items() if key != "citations"}
