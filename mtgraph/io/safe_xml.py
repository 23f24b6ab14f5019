"""XML from untrusted files."""

import io
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from mtgraph.io.files import MAX_DEPTH


def parse_xml(content: bytes) -> Element:
    """The root element. Entities and deep nesting are refused."""
    depth = 0
    try:
        for event, element in ElementTree.iterparse(io.BytesIO(content.lstrip()), ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise ValueError(f"its elements are nested past the limit of {MAX_DEPTH}.")
            root = element
    except DefusedXmlException:
        raise ValueError("it declares XML entities, which are not read. Remove them.") from None
    except (ParseError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML ({error}).") from None
    return root
